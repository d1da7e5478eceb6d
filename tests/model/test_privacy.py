"""What a shared model gives away: its folder, its ONNX file and its pickle."""

import logging
import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import everyclass
from everyclass.data.folds import Rows
from everyclass.learners.rounding import coarsened

PHONE, CARD = "0171 5550 199", "4929123456781234"


@pytest.fixture(scope="module")
def people():
    rng, size = np.random.default_rng(0), 301
    is_ill = rng.random(size) < 0.3
    frame = pd.DataFrame(
        {
            "income": rng.lognormal(10, 1, size),
            "weight": rng.normal(70 + 10 * is_ill, 8),
            "stamp": 1.7e9 + rng.normal(0, 1e4, size),
            "pulse": rng.normal(60, 9, size).astype(str).astype(object),
            "town": rng.choice(["Leeds", "York"], size).astype(object),
            "email": [f"person{n // 3}@example.org" for n in rng.permutation(size)],
            "label": np.where(is_ill, "ill", "well").astype(object),
        }
    )
    frame.loc[7, ["pulse", "town"]] = PHONE
    frame.loc[200:, "label"] = None
    return frame


def shared(model, folder):
    """The bytes of all that could be handed on."""
    model.save(folder)
    model.export(folder / "model.onnx")
    return {file.name: file.read_bytes() for file in folder.iterdir()} | {
        "pickle": pickle.dumps(model)
    }


def test_no_cell_is_stored_though_the_terminal_shows_it(people, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "everyclass"):
        model = everyclass.fit(people, learner="linear")
    assert PHONE in caplog.text
    for name, content in shared(model, tmp_path).items():
        assert PHONE.encode() not in content and b"example.org" not in content, name
    assert "Leeds" in (tmp_path / "model.json").read_text()


def test_a_word_of_one_text_is_not_stored(tmp_path):
    texts = [f"{what} number {n} of mine" for n in range(30) for what in ("a refund", "a parcel")]
    frame = pd.DataFrame({"text": texts, "label": ["billing", "shipping"] * 30})
    pool = [f"charge my card {CARD} for the parcel"] * 12
    model = everyclass.fit(frame, unlabeled=pool, encoder="tfidf", learner="linear")
    files = shared(model, tmp_path)
    assert b"refund" in files["model.json"]
    assert not [name for name, content in files.items() if CARD.encode() in content]


@pytest.mark.parametrize("learner", ["linear", "forest", "boosting", "kernel", "discriminant"])
def test_the_last_digits_of_rows_reach_no_learner(people, learner, tmp_path):
    """Neither as a median, nor as the middle of two values, nor as the mean of a one-row class."""
    frame = people[["income", "weight", "label"]].copy()
    frame.loc[0, "label"] = "alone"
    everyclass.fit(frame, learner=learner, method="posthoc").save(tmp_path)
    arrays = safetensors.numpy.load_file(next(tmp_path.glob("weights-*")))
    raw = ("centres", "fills", "thresholds", "ramp_starts")
    stored = np.concatenate([a.ravel() for name, a in arrays.items() if name.endswith(raw)])
    for column in ("income", "weight"):
        values = np.sort(frame[column].to_numpy("f4")).astype(float)
        telling = np.r_[values, (values[1:] + values[:-1]) / 2].astype("f4")
        assert np.isin(telling, stored.astype("f4")).mean() < (
            0.01 if learner == "forest" else 1e-9
        )


def test_rounding_keeps_codes_small_counts_and_gaps_and_widens_for_outliers():
    column = np.r_[np.linspace(40, 60, 397), 123456.7, 0, np.nan]
    inputs = np.column_stack([column, np.arange(400) % 7, np.arange(400)]).astype("f4")
    rows = Rows(inputs, (0, 0, 400), np.zeros(400, int), np.zeros(400, int), np.zeros(400), 5, 1)
    rounded = coarsened(inputs, rows)
    np.testing.assert_array_equal(rounded[:, 1:], inputs[:, 1:])
    np.testing.assert_array_equal(rounded[-3:, 0], [122880, 0, np.nan])
    assert set(np.diff(np.unique(rounded[:-3, 0]))) == {0.5}  # a spread of 10 over the root of 400


def test_a_pickle_names_no_class_of_ours_but_the_public_one(blob_model):
    texts = [text for _, text, _ in pickletools.genops(pickle.dumps(blob_model))]
    modules = {t for t in texts if isinstance(t, str) and t.startswith("everyclass.")}
    assert modules == {"everyclass.api"}
