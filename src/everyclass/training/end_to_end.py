"""Trains a network on the texts or images themselves, from scratch or from a pretrained start."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from everyclass.encoders.keyed import ImageStore, Store, TextStore, TrainedEncoder
from everyclass.encoders.progress import Progress
from everyclass.encoders.runtime import uses_bfloat16
from everyclass.encoders.source import IMAGE, TEXT
from everyclass.errors import InputError
from everyclass.model.folder import MANIFEST, WEIGHTS
from everyclass.model.model import stored_network
from everyclass.model.network import Network
from everyclass.training import steadiness
from everyclass.training.clock import Clock
from everyclass.training.gathering import network_start
from everyclass.training.loop import Loop
from everyclass.training.memory import explaining_shortage, reusing_memory
from everyclass.training.network import make_loop, run_loop, trained_by
from everyclass.training.problem import Problem
from everyclass.training.ranks import Ranks, join
from everyclass.training.settings import Settings
from everyclass.training.sources import ImageSource, TextSource
from everyclass.training.trained import Trained

log = logging.getLogger("everyclass")
_FROM_SCRATCH: dict[str, Any] = {
    "steps": 2000,
    "optimizer": "sgd",
    "learning_rate": 0.03,
    "weight_decay": 5e-4,
    "batch_size": 64,
    "unlabeled_batch_size": 128,
}
_FINE_TUNING: dict[str, Any] = {
    "steps": 500,
    "optimizer": "adamw",
    "learning_rate": 5e-5,
    "weight_decay": 0.01,
    "batch_size": 16,
    "unlabeled_batch_size": 32,
}
_TEXT_TEMPERATURE = 0.4
_POOL_ROWS_SCORED = 200, 5000
# A CPU's convolutions are planned anew for each batch size, so kept rows come in few sizes.
_IMAGES_AT_A_TIME = 8
_CHARACTERS_PER_TOKEN = 8


class OneFold(nn.Module):
    """A scorer as the loop wants it: with an axis for folds, and in mixed precision."""

    def __init__(self, scorer: nn.Module, device: torch.device) -> None:
        super().__init__()
        self.scorer, self.device_type = scorer, device.type
        self.is_mixed = uses_bfloat16(device)

    def forward(self, batch: Tensor) -> Tensor:
        if not self.is_mixed:
            return self.scorer(batch)[None]
        with torch.autocast(self.device_type, torch.bfloat16):
            return self.scorer(batch).float()[None]


def train_end_to_end(problem: Problem, settings: Settings, clock: Clock, store: Store) -> Trained:
    ranks = join()
    if not len(problem.rows.held):
        raise InputError(
            "No class has two different labeled rows, so none can be held out to steer training. "
            "Label more rows, or give --val."
        )
    with ranks.own_randomness(), explaining_shortage():
        ranks.seed(settings.seed)
        if isinstance(store, ImageStore):
            return _on_images(problem, settings, clock, store, ranks)
        assert isinstance(store, TextStore)
        return _on_texts(problem, settings, clock, store, ranks)


def _completed(settings: Settings) -> Settings:
    is_new = (settings.is_built_in or settings.has_module) and not settings.fine_tune
    settings = settings.or_else(**_FROM_SCRATCH if is_new else _FINE_TUNING)
    return settings.or_else(
        unlabeled_weight=1.0,
        threshold=0.05,
        update_every=int(np.clip((settings.steps or 0) // 20, 10, 100)),
        average_decay=0.99,
    )


def _image_loop(problem: Problem, settings: Settings, store: ImageStore, ranks: Ranks) -> Loop:
    from everyclass.nn.image_networks import build

    rows, weights = problem.rows, _first_weights(settings)
    scorer = build(network_start(settings, IMAGE), rows.n_classes, store.size, weights)
    batch = ranks.share((settings.batch_size or 0) + (settings.unlabeled_batch_size or 0))
    source = ImageSource(store, rows.inputs, ranks.device, not settings.no_flip, batch)
    network = OneFold(scorer, ranks.device)
    return make_loop(problem, settings, network, source, ranks, pool_multiple=_IMAGES_AT_A_TIME)


def _on_images(
    problem: Problem, settings: Settings, clock: Clock, store: ImageStore, ranks: Ranks
) -> Trained:
    from everyclass.nn.image_export import stored

    settings = _completed(settings)
    loop = _image_loop(problem, settings, store, ranks)
    settings = settings.or_else(image_size=store.size[0])
    scorer = loop.network.get_submodule("scorer")
    if not settings.is_built_in:
        stored(scorer, store.size)  # what cannot be stored should fail before it is trained
    # Batches have one shape on a GPU, so it pays to try out the ways to convolve.
    cudnn = torch.backends.cudnn
    exact = cudnn.deterministic
    with cudnn.flags(cudnn.enabled, benchmark=not exact, deterministic=exact), reusing_memory():
        run_loop(loop, problem, settings, clock)
    encoder = TrainedEncoder(stored(scorer, store.size), store.size)
    return _result(loop, settings, encoder)


def _first_weights(settings: Settings) -> dict[str, np.ndarray] | None:
    from everyclass.nn.image_weights import read_weights

    if settings.weights is None:
        return None
    path = Path(settings.weights).expanduser()
    if path.name == WEIGHTS and path.with_name(MANIFEST).exists():
        path = path.parent
    if not path.is_dir():
        return read_weights(path)
    network: Any = stored_network(path)
    if not hasattr(network, "weights"):
        raise InputError(
            f"The model at {settings.weights} has no image network that was trained end to end. "
            "Give --weights such a model, or a file of weights."
        )
    return network.weights()


def _on_texts(
    problem: Problem, settings: Settings, clock: Clock, store: TextStore, ranks: Ranks
) -> Trained:
    from everyclass.encoders.stored_text import StoredTextNetwork
    from everyclass.encoders.text_scorer import TextScorer

    rows, settings = problem.rows, _completed(settings)
    if settings.method != "fixmatch":
        settings = settings.or_else(temperature=_TEXT_TEMPERATURE)
    scorer = TextScorer.pretrained(
        network_start(settings, TEXT), rows.n_classes, settings.max_tokens
    )
    if scorer.max_tokens < (settings.max_tokens or 0):
        log.warning(
            f"The encoder reads at most {scorer.max_tokens} tokens, so --max-tokens is lowered."
        )
    source = TextSource(store, rows.inputs, scorer.tokens)
    translates = settings.translator or settings.augment == "back-translation"
    if translates and settings.how.mask and len(rows.pool):
        most = _CHARACTERS_PER_TOKEN * scorer.max_tokens
        _back_translate(store, source.texts(rows.pool), settings.translator, most)
    loop = make_loop(problem, settings, OneFold(scorer, ranks.device), source, ranks)
    others = (other for others in store.paraphrases.values() for other in others)
    run_loop(loop, problem, settings, clock, others)
    encoder = TrainedEncoder(StoredTextNetwork.of(scorer), None)
    trained = _result(loop, settings, encoder)
    texts = source.texts(np.arange(len(rows.inputs)))
    blocks = (texts[start : start + 1000] for start in range(0, len(texts), 1000))
    if count := sum(int(scorer.truncated(block).sum()) for block in blocks):
        what = f"Texts longer than {scorer.max_tokens} tokens were truncated to their start"
        return replace(trained, warnings=[f"{what}: {count:,}."])
    return trained


def _back_translate(store: TextStore, texts: list[str], translator: str | None, most: int) -> None:
    from everyclass.nn.back_translation import back_translate

    texts = list(dict.fromkeys(texts))
    progress = Progress("the unlabeled texts", len(texts), "Paraphrasing")
    others = back_translate(texts, translator, most_characters=most, advance=progress)
    store.paraphrases = {text: [other] for text, other in zip(texts, others, strict=True)}


def _result(loop: Loop, settings: Settings, encoder: TrainedEncoder) -> Trained:
    # A short run should not spend longer on scoring the pool than it did on training.
    drawn = loop.history.entries[-1]["step"] * loop.schedule.labeled_batch
    pool = loop.rows.pool[: int(np.clip(drawn // 2, *_POOL_ROWS_SCORED))]
    trained = trained_by(loop, settings, Network(encoder), pool)
    pool = pool[: steadiness.MOST_ROWS]
    with loop.ranks.together():
        outputs = trained.pool[0, : len(pool)], loop.outputs(pool, is_augmented=True)[0]
    plain, augmented = (np.hstack([loop.rows.inputs[pool], np.log(p + 1e-30)]) for p in outputs)
    return replace(trained, views=(plain, augmented))
