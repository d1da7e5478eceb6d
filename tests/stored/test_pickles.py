"""What an earlier release pickled opens and answers as it did. Never rewrite a fixture.

A pickle names modules, classes and attributes. `answers.json` holds what each one answered in the
release that made it, and the columns of `rows.parquet` that it reads.
"""

import json
import lzma
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.base import clone

import everyclass
from everyclass.nn import CSSTLoss

FOLDER = Path(__file__).with_name("pickles-1")
ROWS = pd.read_parquet(FOLDER / "rows.parquet")
ANSWERS = json.loads((FOLDER / "answers.json").read_text())

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.fixture(autouse=True)
def exact_encoders(monkeypatch):
    monkeypatch.setenv("EVERYCLASS_CACHE", "off")
    monkeypatch.setenv("EVERYCLASS_PRECISION", "float32")


def opened(name):
    return pickle.loads(lzma.decompress((FOLDER / f"{name}.pickle.xz").read_bytes()))


def named(*kinds):
    return [name for name in ANSWERS if name.startswith(kinds)]


def assert_answers(fitted, expected):
    rows = ROWS[expected["columns"]]
    assert fitted.predict(rows).tolist() == expected["predictions"]
    assert_allclose(fitted.predict_proba(rows), expected["probabilities"], atol=1e-4)


@pytest.mark.parametrize("name", named("classifier", "tuner", "model"))
def test_it_gives_its_answers_and_can_be_pickled_again(name):
    fitted = opened(name)
    assert_answers(fitted, ANSWERS[name])
    assert_answers(pickle.loads(pickle.dumps(fitted)), ANSWERS[name])


@pytest.mark.parametrize("name", named("classifier", "tuner"))
def test_an_estimator_keeps_its_report_and_its_parameters(name):
    fitted, expected = opened(name), ANSWERS[name]
    assert type(fitted) in (everyclass.CSSTClassifier, everyclass.GoalTuner)
    assert fitted.report_["confusion"] == expected["held_out"]
    assert fitted.report_["objective"]["name"] in str(fitted.report_)
    parameters = clone(fitted).get_params()
    assert {key: parameters[key] for key in expected["parameters"]} == expected["parameters"]


@pytest.mark.parametrize("name", named("model"))
def test_a_model_judges_its_goal_and_can_be_saved(name, tmp_path):
    model, expected = opened(name), ANSWERS[name]
    assert type(model) is everyclass.Model
    result = model.evaluate(ROWS[[*expected["columns"], "label"]])
    assert result["objective"]["value"] == pytest.approx(expected["value"])
    assert {one["rule"]: one["verdict"] for one in result["requirements"]} == expected["verdicts"]
    model.save(tmp_path)
    assert_answers(everyclass.load(tmp_path), expected)


def test_a_model_of_pretrained_encoders_gives_its_answers():
    folder = FOLDER.with_name("format-1-frozen")
    model, expected = opened("frozen"), pd.read_csv(folder / "predictions.csv")
    assert list(model.predict(folder / "rows.parquet")) == list(expected.pop("prediction"))
    assert_allclose(model.predict_proba(folder / "rows.parquet"), expected, atol=1e-3)


def test_a_model_of_an_array_of_embeddings_gives_its_answers():
    rows = np.outer([-0.1, 0.02, 0.1], np.ones(128))
    assert_allclose(opened("embedding").predict_proba(rows), ANSWERS["embedding"], atol=1e-4)


def test_a_scorer_gives_its_score():
    rows = ROWS[ANSWERS["tuner-probabilities"]["columns"]]
    score = opened("scorer")(opened("tuner-probabilities"), rows, ROWS["label"])
    assert score == pytest.approx(ANSWERS["scorer"])


def test_a_splitter_gives_its_folds():
    labels = ROWS["label"].mask(ROWS.index < 3, "?")
    folds = [test.tolist() for _, test in opened("splitter").split(ROWS, labels)]
    assert folds == ANSWERS["splitter"]


def test_an_error_is_still_ours():
    error = opened("error")
    assert (type(error), str(error)) == (everyclass.InputError, "No rows.")


def from_pickle(objective):
    return opened("losses")[objective]


def from_state_dict(objective):
    loss = CSSTLoss(prior=[6, 3, 1], **ANSWERS["losses"][objective]["goal"])
    loss.load_state_dict(torch.load(FOLDER / "losses.pt")[objective])
    return loss


@pytest.mark.parametrize("restored", [from_pickle, from_state_dict])
@pytest.mark.parametrize("objective", ANSWERS["losses"])
def test_a_loss_goes_on_as_it_would_have(objective, restored):
    loss, expected = restored(objective), ANSWERS["losses"][objective]
    scores = torch.tensor(ROWS[["s0", "s1", "s2"]].to_numpy(), dtype=torch.float32)
    labels = torch.tensor(ROWS["code"].tolist())
    values = [loss(scores, labels, 3 * scores, scores / 2).item()]
    loss.update(scores, labels)
    values.append(loss(scores, labels, 3 * scores, scores / 2).item())
    assert type(loss) is CSSTLoss
    assert_allclose(values, expected["values"], rtol=1e-5)
    assert_allclose(loss.multipliers, expected["multipliers"], atol=1e-6)
