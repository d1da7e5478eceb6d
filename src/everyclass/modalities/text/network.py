"""A text encoder to fine-tune: class scores from the mean of its tokens' last states."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from everyclass.errors import InputError
from everyclass.modalities import loading
from everyclass.modalities.base import Job, StoredNetwork, TrainedEncoder, Training
from everyclass.modalities.text.augment import back_translate, noisy
from everyclass.modalities.text.carried import TRIALS, OnnxText
from everyclass.modalities.text.tokens import BATCH_ON_A_GPU, PADDING, TextTokens, by_length
from everyclass.nn.device import to_device
from everyclass.nn.networks import freeze_unused
from everyclass.progress import Progress

log = logging.getLogger("everyclass")
USUAL_MOST_TOKENS = 512
_TEMPERATURE = 0.4
_CHARACTERS_TRANSLATED_PER_TOKEN = 8
_BATCH_ON_A_CPU = 2048, 128
# These take a ready-made attention bias. Given a plain mask, transformers first looks whether it
# holds a zero, and that waits for the GPU.
_TAKES_BIAS = {"bert", "distilbert", "roberta", "xlm-roberta"}
_NEVER_ATTENDED = -1e4


class TextScorer(nn.Module):
    def __init__(self, backbone: Any, tokenizer: TextTokens, n_classes: int) -> None:
        super().__init__()
        self.backbone, self.tokenizer = backbone, tokenizer
        self.dropout = nn.Dropout(0.1)
        self.head = nn.Linear(backbone.config.hidden_size, n_classes)
        nn.init.normal_(self.head.weight, std=0.02)
        nn.init.zeros_(self.head.bias)

    @classmethod
    def pretrained(cls, folder: Path, n_classes: int, max_tokens: int | None) -> TextScorer:
        """With a new head. `max_tokens` is lowered to what the encoder can take."""
        backbone, given = read_backbone(folder)
        wanted = USUAL_MOST_TOKENS if max_tokens is None else max_tokens
        most = min(wanted, token_limit(backbone, given))
        tokenizer = TextTokens(given.backend_tokenizer.to_str(), most)
        if tokenizer.room < 1:
            raise InputError(
                f"A limit of {most} tokens leaves no room for a word beside the encoder's own "
                f"marks. Allow at least {most - tokenizer.room + 1}."
            )
        scorer = cls(backbone, tokenizer, n_classes)
        with torch.enable_grad():
            freeze_unused(scorer, scorer.eval()(scorer.tokens(["a few words"])))
        return scorer.train()

    def tokens(self, texts: Sequence[str]) -> Tensor:
        """Ids on the CPU, of shape (rows, max_tokens), filled up on the right with -1."""
        return torch.from_numpy(self.tokenizer.ids(texts))

    def forward(self, ids: Tensor) -> Tensor:
        """Scores of shape (rows, classes), in float32. `ids` stay on the CPU."""
        device, tokens = self.head.weight.device, ids.cpu().numpy()
        lengths = np.maximum((tokens != PADDING).sum(1), 1)
        sizes = _BATCH_ON_A_CPU if device.type == "cpu" else BATCH_ON_A_GPU
        means = [self.head.weight.new_zeros(0, self.head.in_features)]
        for rows in by_length(lengths, *sizes):
            means.append(self._mean_states(tokens[rows], lengths[rows], device))
        with torch.autocast(device.type, enabled=False):
            scores = self.head(self.dropout(torch.cat(means)))
        return scores[to_device(np.argsort(np.argsort(-lengths, kind="stable")), device)]

    def to_carry(self) -> OnnxText:
        from everyclass.modalities.tracing import Calling, require_same

        def scores(ids: Tensor, mask: Tensor) -> Tensor:
            states = self.backbone(input_ids=ids, attention_mask=mask).last_hidden_state
            return self.head((states * (mask / mask.sum(1, keepdim=True))[..., None]).sum(1))

        carried = OnnxText.of(Calling(self, scores), self.tokenizer)
        require_same(carried.scores(TRIALS), self(self.tokens(TRIALS)).numpy(), is_trained=True)
        return carried

    def _mean_states(self, tokens: np.ndarray, lengths: np.ndarray, device: torch.device) -> Tensor:
        config, tokens = self.backbone.config, tokens[:, : lengths.max()]
        filler = getattr(config, "pad_token_id", None) or 0
        ids = to_device(np.where(tokens == PADDING, filler, tokens).astype(np.int64), device)
        is_read = np.arange(tokens.shape[1]) < lengths[:, None]
        if config.model_type not in _TAKES_BIAS or getattr(config, "is_decoder", False):
            mask: np.ndarray = is_read.astype(np.int64)
        else:
            mask = np.where(is_read, 0, _NEVER_ATTENDED).astype(np.float32)[:, None, None]
        states = self.backbone(
            input_ids=ids, attention_mask=to_device(mask, device), return_dict=True
        ).last_hidden_state
        shares = to_device((is_read / lengths[:, None]).astype(np.float32), device)
        return (states.float() * shares.unsqueeze(-1)).sum(1)


def read_backbone(folder: Path) -> tuple[Any, Any]:
    """The encoder and its tokenizer."""
    config, tokenizer = loading.config_in(folder), loading.tokenizer_in(folder)
    # Given no vocabulary, transformers makes up a tokenizer that knows no word.
    if len(tokenizer) <= len(tokenizer.all_special_ids) or not tokenizer.is_fast:
        raise ValueError("it has no tokenizer that the tokenizers library can read")
    return load_backbone(config, folder, None), tokenizer


def token_limit(backbone: Any, tokenizer: Any) -> int:
    """Tokenizers that know no limit state a huge one."""
    positions = getattr(backbone.config, "max_position_embeddings", None) or 0
    table = getattr(getattr(backbone, "embeddings", None), "position_embeddings", None)
    if (padding := getattr(table, "padding_idx", None)) is not None:
        positions -= padding + 1  # RoBERTa counts positions from there
    limit = int(tokenizer.model_max_length)
    return min(positions, limit) if positions > 0 else limit


def load_backbone(config: Any, folder: Path | None, weights: dict[str, Tensor] | None) -> Any:
    config_class = type(config)
    if config_class in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING:
        model_class: Any = transformers.MODEL_FOR_TEXT_ENCODING_MAPPING[config_class]
    elif config_class in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
        model_class = transformers.MODEL_MAPPING[config_class]
    else:
        raise ValueError(f"a model of the type {config.model_type} does not encode text")
    backbone, absent = loading.network(model_class, config, folder, weights)
    if getattr(backbone, "pooler", None) is not None:
        backbone.pooler = None
    if missing := sorted(absent & backbone.state_dict().keys()):
        raise ValueError(f"it lacks {len(missing)} of its weights, such as {missing[0]}")
    return backbone


class TextViews:
    """The weak view is the text. The strong one is a paraphrase, or word noise if it has none."""

    scoring_batch = 256

    def __init__(
        self, scorer: TextScorer, texts: list[str], paraphrases: dict[str, list[str]]
    ) -> None:
        self._tokens, self.texts, self.paraphrases = scorer.tokens, texts, paraphrases

    def plain(self, rows: np.ndarray) -> Tensor:
        return self._tokens([self.texts[row] for row in rows])

    def weak(self, rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        return self.plain(rows)

    def strong(self, rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        return self._tokens([self._varied(self.texts[row], rng) for row in rows])

    def _varied(self, text: str, rng: np.random.Generator) -> str:
        others = [other for other in self.paraphrases.get(text, ()) if other != text]
        return others[rng.integers(len(others))] if others else noisy(text, rng)


def text_training(
    job: Job,
    scorer: TextScorer,
    texts: list[str],
    paraphrases: dict[str, list[str]],
    stored: Callable[[TextScorer], StoredNetwork],
) -> Training:
    settings, most = job.settings, scorer.tokenizer.max_tokens
    if settings.method != "fixmatch":
        settings = settings.or_else(temperature=_TEMPERATURE)
    if most < (settings.max_tokens or 0):
        log.warning(f"The encoder reads at most {most} tokens, so --max-tokens is lowered.")
    translates = settings.translator or settings.augment == "back-translation"
    if translates and settings.how.mask and len(job.pool):
        pool = list(dict.fromkeys(texts[row] for row in job.pool))
        others = back_translate(
            pool,
            settings.translator,
            most_characters=_CHARACTERS_TRANSLATED_PER_TOKEN * most,
            advance=Progress("the unlabeled texts", len(pool), "Paraphrasing"),
        )
        paraphrases = {text: [other] for text, other in zip(pool, others, strict=True)}

    def finish() -> tuple[TrainedEncoder, list[str]]:
        count = int(scorer.tokenizer.truncated(texts).sum())
        what = f"Texts longer than {most} tokens were truncated to their start: {count:,}."
        return TrainedEncoder(stored(scorer)), [what] * bool(count)

    extras = [other for others in paraphrases.values() for other in others]
    return Training(scorer, TextViews(scorer, texts, paraphrases), settings, finish, extras=extras)
