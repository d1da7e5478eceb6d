"""A run that an earlier release was stopped in goes on. Never rewrite a fixture.

A checkpoint is matched against the settings, the rows and the first weights, so all of those are
made from whole numbers here. Each run got a SIGINT during its fifth step.
"""

import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

import everyclass
from everyclass.training.gradient import checkpoints

FOLDER = Path(__file__).with_name("checkpoints-1")
STOPPED_AT, STEPS = 5, 8
SHORT = {"steps": STEPS, "update_every": 2, "batch_size": 8, "unlabeled_batch_size": 8}
ROWS = np.arange(60)
CODES = np.array([0, 0, 0, 1, 1, 2])[ROWS % 6]
LABELS = [("common", "mid", "rare")[code] for code in CODES[:42]] + [None] * 18


def in_eighths(module):
    with torch.no_grad():
        for weight in module.parameters():
            weight.copy_((torch.arange(weight.numel()).view_as(weight) * 5 % 13 - 6) / 8)
    return module


def table(_):
    columns = {"x": CODES + ROWS % 5 // 3, "y": ROWS * 7 % 11 // 6}
    return {"data": pd.DataFrame(columns | {"label": LABELS}), "method": "csst"}


def table_with_a_floor(folder):
    return table(folder) | {"require": "recall[rare]>=0.9"}


def table_by_the_papers_rule(folder):
    given = table(folder)
    return given | {"steering": "paper", "val": given["data"][:36], "class_mix": "balanced"}


def images(_):
    pixels = (np.arange(60 * 8 * 8 * 3) % 101).reshape(60, 8, 8, 3) + 70 * CODES.reshape(
        -1, 1, 1, 1
    )
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 3), torch.nn.BatchNorm2d(3))
    own = {"encoder": in_eighths(module), "image_size": 8}
    return {"data": pixels.astype(np.uint8), "label": LABELS} | own


def texts(folder):
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["cat", "dog", "owl", "a", "the", "one", "that", "this", "sleeps", "runs", "sings"]
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    BertTokenizer({word: code for code, word in enumerate(vocabulary)}).save_pretrained(folder)
    sizes = {"hidden_size": 4, "intermediate_size": 4, "max_position_embeddings": 8}
    config = BertConfig(vocab_size=16, num_hidden_layers=1, num_attention_heads=1, **sizes)
    in_eighths(BertModel(config)).save_pretrained(folder)
    said = [f"{words[3 + row % 5]} {words[CODES[row]]} {words[8 + row // 20]}" for row in ROWS]
    own = {"text": "text", "encoder": folder, "fine_tune": True}
    return {"data": pd.DataFrame({"text": said, "label": LABELS})} | own


RUNS = [table_with_a_floor, table_by_the_papers_rule, images, texts]


def portable_randn(*shape, generator):
    """The last bits of `torch.randn` vary with the processor's vector instructions."""
    return torch.randint(-8, 9, shape, generator=generator) / 4


@pytest.fixture
def resume(tmp_path, monkeypatch):
    monkeypatch.setenv("EVERYCLASS_CACHE", "off")
    monkeypatch.setattr(torch, "randn", portable_randn)

    def fit(run, **changes):
        checkpoint = shutil.copy(FOLDER / f"{run.__name__}.pt", tmp_path)
        files = {"checkpoint": checkpoint, "history": tmp_path / "history.jsonl"}
        return everyclass.fit(**run(tmp_path / "encoder") | SHORT | changes, resume=True, **files)

    return fit


@pytest.mark.parametrize("run", RUNS)
def test_a_stored_checkpoint_is_resumed_where_it_stopped(resume, run, tmp_path):
    state = torch.load(FOLDER / f"{run.__name__}.pt")["state"]
    weights, with_momentum = [], []

    def before_step(optimizer, *_):
        own = [weight for group in optimizer.param_groups for weight in group["params"]]
        weights.append([weight.detach().cpu().clone() for weight in own])
        with_momentum.append(len(optimizer.state))

    with register_optimizer_step_pre_hook(before_step):
        model = resume(run)
    assert model.classes == ("common", "mid", "rare")
    assert len(weights) == STEPS - STOPPED_AT
    assert with_momentum[0] == len(state["optimizer"]["state"]) > 0
    for weight in weights[0]:
        assert any(torch.equal(weight, stored) for stored in state["network"].values())

    lines = list(map(json.loads, (tmp_path / "history.jsonl").read_text().splitlines()))
    assert [line["step"] for line in lines] == [2, 4, 6, 8]
    assert [line["loss"] for line in lines[:2]] == [entry["loss"] for entry in state["history"]]
    multipliers = lines[2]["multipliers"]
    assert multipliers == state["loss"]["_extra_state"][: len(multipliers)].tolist()
    assert multipliers != lines[0]["multipliers"]


def test_a_stored_checkpoint_of_other_settings_is_refused(resume):
    with pytest.raises(everyclass.InputError, match="other data or settings"):
        resume(table_with_a_floor, learning_rate=0.5)


def test_a_run_whose_folds_split_copies_goes_on_twice_and_earns_no_met(resume, tmp_path):
    assert resume(texts).report["checks"][0]["leak"] == {"common": 1, "mid": 1, "rare": 1}
    with mock.patch.object(checkpoints, "_SECONDS_BETWEEN", 0):
        resume(texts)
    assert torch.load(tmp_path / "texts.pt")["state"]["step"] > STOPPED_AT
    everyclass.fit(
        **texts(tmp_path / "encoder") | SHORT, resume=True, checkpoint=tmp_path / "texts.pt"
    )
