"""What an earlier release pickled opens and answers as it did. Never rewrite a fixture.

A pickle names modules, classes and attributes. `answers.json` holds what each one answered in the
release that made it, and the columns of the rows that it reads.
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

HERE = Path(__file__).parent
VERSIONS = 1, 2, 3
ROWS = {1: "pickles-1/rows.parquet", 2: "models-2/rows.parquet", 3: "models-2/rows.parquet"}
ROWS = {version: pd.read_parquet(HERE / path) for version, path in ROWS.items()}
ANSWERS = {v: json.loads((HERE / f"pickles-{v}/answers.json").read_text()) for v in VERSIONS}

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.fixture(autouse=True)
def exact_encoders(monkeypatch):
    monkeypatch.setenv("EVERYCLASS_CACHE", "off")
    monkeypatch.setenv("EVERYCLASS_PRECISION", "float32")


def opened(version, name):
    return pickle.loads(
        lzma.decompress((HERE / f"pickles-{version}/{name}.pickle.xz").read_bytes())
    )


def named(*kinds):
    return [(v, name) for v in VERSIONS for name in ANSWERS[v] if name.startswith(kinds)]


def assert_answers(version, fitted, expected):
    rows = ROWS[version][expected["columns"]]
    assert fitted.predict(rows).tolist() == expected["predictions"]
    assert_allclose(
        fitted.predict_proba(rows),
        expected["probabilities"],
        atol=1e-3 if "image" in rows else 1e-4,
    )


@pytest.mark.parametrize(("version", "name"), named("classifier", "tuner", "model"))
def test_it_gives_its_answers_and_can_be_pickled_again(version, name):
    fitted = opened(version, name)
    assert_answers(version, fitted, ANSWERS[version][name])
    assert_answers(version, pickle.loads(pickle.dumps(fitted)), ANSWERS[version][name])


@pytest.mark.parametrize(("version", "name"), named("classifier", "tuner"))
def test_an_estimator_keeps_its_report_and_its_parameters(version, name):
    fitted, expected = opened(version, name), ANSWERS[version][name]
    assert type(fitted) in (everyclass.CSSTClassifier, everyclass.GoalTuner)
    assert fitted.report_["confusion"] == expected["held_out"]
    value = fitted.report_["objective"]["value"]
    assert any(shown in str(fitted.report_) for shown in (f"{value:.1%}", f"{value:.3f}"))
    parameters = clone(fitted).get_params()
    assert {key: parameters[key] for key in expected["parameters"]} == expected["parameters"]


@pytest.mark.parametrize(("version", "name"), named("model"))
def test_a_model_judges_its_goal_and_can_be_saved(version, name, tmp_path):
    model, expected = opened(version, name), ANSWERS[version][name]
    assert type(model) is everyclass.Model
    result = model.evaluate(ROWS[version][[*expected["columns"], "label"]])
    assert result["objective"]["value"] == pytest.approx(expected["value"])
    assert {one["rule"]: one["verdict"] for one in result["requirements"]} == expected["verdicts"]
    if name != "model-estimator":  # which holds a scikit-learn classifier
        model.save(tmp_path)
        assert_answers(version, everyclass.load(tmp_path), expected)


def test_a_model_of_pretrained_encoders_gives_its_answers():
    folder = HERE / "format-1-frozen"
    model, expected = opened(1, "frozen"), pd.read_csv(folder / "predictions.csv")
    assert list(model.predict(folder / "rows.parquet")) == list(expected.pop("prediction"))
    assert_allclose(model.predict_proba(folder / "rows.parquet"), expected, atol=1e-3)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_model_of_an_array_of_embeddings_gives_its_answers(version):
    rows = np.outer([-0.1, 0.02, 0.1], np.ones(128))
    assert_allclose(
        opened(version, "embedding").predict_proba(rows), ANSWERS[version]["embedding"], atol=1e-4
    )


@pytest.mark.parametrize("version", VERSIONS)
def test_a_scorer_gives_its_score(version):
    name, rows = "tuner-probabilities" if version == 1 else "tuner-logistic", ROWS[version]
    columns = ANSWERS[version][name]["columns"]
    score = opened(version, "scorer")(opened(version, name), rows[columns], rows["label"])
    assert score == pytest.approx(ANSWERS[version]["scorer"])


@pytest.mark.parametrize("version", VERSIONS)
def test_a_splitter_gives_its_folds(version):
    labels = ROWS[version]["label"].mask(ROWS[version].index < 3, "?")
    folds = [test.tolist() for _, test in opened(version, "splitter").split(ROWS[version], labels)]
    assert folds == ANSWERS[version]["splitter"]


def test_an_error_is_still_ours():
    error = opened(1, "error")
    assert (type(error), str(error)) == (everyclass.InputError, "No rows.")


def from_pickle(version, objective):
    return opened(version, "losses")[objective]


def from_state_dict(version, objective):
    loss = CSSTLoss(prior=[6, 3, 1], **ANSWERS[version]["losses"][objective]["goal"])
    loss.load_state_dict(torch.load(HERE / f"pickles-{version}/losses.pt")[objective])
    return loss


@pytest.mark.parametrize("restored", [from_pickle, from_state_dict])
@pytest.mark.parametrize("objective", ANSWERS[1]["losses"])
@pytest.mark.parametrize("version", VERSIONS)
def test_a_loss_goes_on_as_it_would_have(version, objective, restored):
    loss, expected = restored(version, objective), ANSWERS[version]["losses"][objective]
    scores = torch.tensor(ROWS[version][["s0", "s1", "s2"]].to_numpy(), dtype=torch.float32)
    labels = torch.tensor(ROWS[version]["code"].tolist())
    values = [loss(scores, labels, 3 * scores, scores / 2).item()]
    loss.update(scores, labels)
    values.append(loss(scores, labels, 3 * scores, scores / 2).item())
    assert type(loss) is CSSTLoss
    assert_allclose(values, expected["values"], rtol=1e-5)
    assert_allclose(loss.multipliers, expected["multipliers"], atol=1e-6)
