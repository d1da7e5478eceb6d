"""Sheets that releases wrote from `data.csv`, then filled in. A name starts with its format."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reading import read_training

import everyclass
from everyclass.labeling.rounds import Labeling, require_earlier_sheets

FOLDER = Path(__file__).with_name("old-sheets")
DATA = FOLDER / "data.csv"


@pytest.mark.parametrize("path", sorted(FOLDER.glob("[12]-*")), ids=lambda path: path.name)
def test_their_labels_land_on_their_rows(path):
    sheet = pd.read_excel(path, engine="openpyxl") if path.suffix == ".xlsx" else pd.read_csv(path)
    expected = pd.read_csv(DATA)["label"].fillna("").to_numpy(copy=True)
    expected[sheet["row"] - 1] = sheet["label"]
    plan, rows = read_training(DATA, add_labels=path)
    assert np.array([*plan.classes, ""])[rows.labels].tolist() == list(expected)
    measures = "sample" in path.name or "review" in path.name
    assert (rows.chosen is None) if measures else rows.chosen.sum() == 6


@pytest.mark.parametrize("name", ["1-suggest.csv", "2-suggest.csv"])
def test_as_data_the_guesses_are_no_features(name):
    plan, rows = read_training(FOLDER / name)
    assert [column.name for column in plan.columns] == ["a", "p_value", "sign"]
    assert rows.is_picked


@pytest.mark.usefixtures("no_trade_off")
def test_suggested_rows_as_data_earn_no_met():
    rows = pd.DataFrame({"x": np.arange(200) / 2, "label": ["low"] * 100 + ["high"] * 100})
    guesses = pd.DataFrame({"prediction": rows["label"], "p_low": 0.4, "p_high": 0.6})
    goal = {"learner": "linear", "require": "recall[low]>=0.7"}
    for data, verdict in [
        (rows, "met"),
        (pd.concat([guesses.assign(row=rows.index + 1), rows], axis=1), "cannot tell"),
        (rows.assign(everyclass_drawn="by suggest"), "cannot tell"),
    ]:
        assert everyclass.fit(data, **goal).report["requirements"][0]["verdict"] == verdict


def test_a_model_of_format_2_misses_its_sheet_by_the_count_of_rows(tmp_path):
    sheets = [FOLDER / "2-sample.csv", FOLDER / "2-suggest.csv"]
    fitted = everyclass.fit(DATA, add_labels=sheets, learner="linear")._fitted
    as_then = Labeling(fitted.part(Labeling).fingerprints)
    everyclass.Model(fitted.keeping(as_then)).save(tmp_path / "model")
    require_earlier_sheets(tmp_path / "model", sheets)
    with pytest.raises(everyclass.InputError, match="labels of an earlier sheet"):
        require_earlier_sheets(tmp_path / "model", sheets[1:])
