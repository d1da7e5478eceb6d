"""A model stored by any release opens whole. Never rewrite a fixture: add one per version.

`models-N` has the kinds of member, column and encoder, made from synthetic rows. Its
`answers.json` holds what each model answered and measured in the release that made it.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import everyclass

HERE = Path(__file__).parent
ANSWERS = {
    f"{folder.name}/{name}": answers
    for folder in sorted(HERE.glob("models-*"))
    for name, answers in json.loads((folder / "answers.json").read_text()).items()
}
ROWS = pd.read_parquet(HERE / "models-2/rows.parquet")
CONFUSIONS = {
    "format-1": [[5, 0, 2], [0, 6, 1], [0, 0, 6]],
    "format-2": [[6, 1, 0], [0, 7, 0], [0, 0, 6]],
}


@pytest.fixture(autouse=True)
def exact_encoders(monkeypatch):
    monkeypatch.setenv("EVERYCLASS_PRECISION", "float32")


@pytest.mark.parametrize("name", CONFUSIONS)
def test_stored_models_still_give_their_answers(name):
    folder = HERE / name
    model, expected = everyclass.load(folder), pd.read_csv(folder / "predictions.csv")
    assert list(model.predict(folder / "rows.csv")) == list(expected.pop("prediction"))
    assert_allclose(model.predict_proba(folder / "rows.csv"), expected, atol=1e-6)
    result = model.evaluate(pd.read_csv(folder / "rows.csv").assign(patient=range(20), weight=1))
    (floor,) = result["requirements"]
    assert result["confusion"] == CONFUSIONS[name]
    assert (floor["rule"], floor["value"], floor["verdict"]) == ("recall[rare]>=0.5", 1, "met")
    assert "rare" in str(model.report)


@pytest.mark.parametrize("folder", sorted(HERE.glob("format-*-*")), ids=lambda folder: folder.name)
def test_stored_models_of_texts_and_images_still_give_their_answers(folder):
    model, expected = everyclass.load(folder), pd.read_csv(folder / "predictions.csv")
    assert list(model.predict(folder / "rows.parquet")) == list(expected.pop("prediction"))
    assert_allclose(model.predict_proba(folder / "rows.parquet"), expected, atol=1e-3)


def assert_as_released(model, expected, tolerance):
    rows = ROWS[expected["columns"]]
    assert model.predict(rows).tolist() == expected["predictions"]
    assert_allclose(model.predict_proba(rows), expected["probabilities"], atol=tolerance)
    result = model.evaluate(rows.assign(label=ROWS["label"]))
    assert result["confusion"] == expected["confusion"]
    assert result["objective"]["value"] == pytest.approx(expected["value"])
    assert {one["rule"]: one["verdict"] for one in result["requirements"]} == expected["verdicts"]
    assert model.report["confusion"] == expected["held_out"]


@pytest.mark.parametrize("name", [name for name in ANSWERS if not name.endswith("static")])
def test_every_kind_of_model_answers_and_measures_as_it_did_and_is_saved_again(name, tmp_path):
    model = everyclass.load(HERE / name)
    tolerance = 1e-3 if name.endswith(("frozen", "network")) else 2e-6
    assert_as_released(model, ANSWERS[name], tolerance)
    model.save(tmp_path)
    assert_as_released(everyclass.load(tmp_path), ANSWERS[name], tolerance)


@pytest.mark.parametrize("name", [name for name in ANSWERS if name.endswith("static")])
def test_a_model_of_static_embeddings_answers_as_it_did(name):
    """Distilling the encoder takes a minute."""
    assert_as_released(everyclass.load(HERE / name), ANSWERS[name], 1e-3)


@pytest.mark.parametrize("name", [n for n in ANSWERS if n.endswith(("kernel", "forest", "sheet"))])
def test_it_is_retuned_without_data(name):
    model, rows = everyclass.load(HERE / name), ROWS[ANSWERS[name]["columns"]]
    tuned = model.tune(objective="cost", costs=[[0, 1, 1], [1, 0, 1], [200, 200, 0]])
    assert np.sum(tuned.report["confusion"]) == np.sum(model.report["confusion"])
    assert (tuned.predict(rows) == "rare").sum() > (model.predict(rows) == "rare").sum()
    assert_allclose(tuned.predict_proba(rows), model.predict_proba(rows))


@pytest.mark.parametrize("name", [n for n in ANSWERS if n.endswith(("blend", "tfidf"))])
def test_it_monitors_with_its_stored_reference(name):
    result = everyclass.load(HERE / name).monitor(ROWS[ANSWERS[name]["columns"]])
    assert not result["alarms"] and result["columns"]
    if name.startswith("models-2"):
        assert result["unchecked"][0].startswith("Not checked: novel rows.")
    else:
        assert not any("novel rows" in one for one in result["unchecked"])


def test_retuning_replaces_a_warning_that_an_earlier_release_worded_otherwise():
    tuned = everyclass.load(HERE / "models-2" / "static").tune(objective="accuracy")
    assert sum(one.startswith("Fewer than") for one in tuned.report["warnings"]) == 1
