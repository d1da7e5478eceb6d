from dataclasses import replace

import blobs
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from typer.testing import CliRunner

import everyclass
from everyclass.cli import app

pytestmark = pytest.mark.usefixtures("no_trade_off")

QUICK = {"learner": "linear"}


@pytest.fixture(scope="module")
def noisy():
    """Unlabeled rows come first, so that a position counts them too."""
    data = blobs.training(labeled=(200, 120, 80), unlabeled=(5, 5, 5), centres=1.6 * blobs.CENTRES)
    data, rng = data[::-1].reset_index(drop=True), np.random.default_rng(0)
    swapped = 15 + rng.choice(400, 28, replace=False)
    for row in swapped:
        data.loc[row, "label"] = rng.choice([c for c in blobs.CLASSES if c != data["label"][row]])
    return data, swapped, everyclass.fit(data, **QUICK)


def test_swapped_labels_come_first(noisy):
    data, swapped, model = noisy
    found, labeled = model.review(data), data[15:]
    assert sorted(found.index) == list(labeled.index) and found["doubt"].is_monotonic_decreasing
    assert list(found["row"]) == list(found.index + 1)
    assert (
        found[["a", "label"]].to_numpy().tolist()
        == data.loc[found.index, ["a", "label"]].to_numpy().tolist()
    )
    codes = labeled["label"].astype("category").cat.codes
    peer = cross_val_predict(
        LogisticRegression(), labeled[["a", "b"]], codes, method="predict_proba"
    )
    by_peer = 15 + np.argsort(peer[np.arange(400), codes])[:28]
    assert np.isin(found.index[:28], swapped).sum() >= np.isin(by_peer, swapped).sum() - 1 >= 22
    assert (found["likelier"] != found["label"]).all()


def test_a_model_without_out_of_fold_scores_gets_them_anew(noisy):
    data, swapped, _ = noisy
    model = everyclass.fit(data, learner="forest")
    forgetful = everyclass.Model(replace(model._fitted, parts={}))
    assert np.isin(forgetful.review(data, 28).index, swapped).sum() >= 22


def test_settling_every_doubt_for_the_model_does_not_raise_its_figures():
    """Trees learn the corrections by heart, and with them the held-out labels behind each doubt."""
    data = blobs.training(labeled=(100, 60, 40), unlabeled=(0, 0, 0), centres=0.7 * blobs.CENTRES)
    goal = {"learner": "forest", "require": "recall[common]>=0.5"}
    model = everyclass.fit(data, **goal)
    sheet = model.review(data).query("doubt > 0.5")
    after = everyclass.fit(data, add_labels=sheet.assign(label=sheet["likelier"]), **goal).report
    for name in ("objective", "mean_recall", "accuracy"):
        assert after[name]["value"] <= model.report[name]["value"]
    assert after["corrected"]["accuracy"]["value"] > after["accuracy"]["value"]
    assert "those of a fit without them" in after["training"]["summary"][-1]


def test_the_command(noisy, tmp_path, monkeypatch):
    data, swapped, model = noisy
    monkeypatch.chdir(tmp_path)
    model.save("model")
    data.assign(doubt="none").to_csv("data.csv", index=False)

    def run(line):
        return CliRunner().invoke(app, line.split(), catch_exceptions=False)

    run("review model data.csv --out sheet.csv")
    sheet = pd.read_csv("sheet.csv")
    assert len(sheet) == 400 and sheet["row"][0] - 1 in swapped and sheet["doubt"][0] == "none"
    with pytest.raises(everyclass.InputError, match="would overwrite the input"):
        run("review model data.csv --out data.csv")
    with pytest.raises(everyclass.InputError, match="nothing to review"):
        model.review(data[:15])
    with pytest.raises(everyclass.InputError, match="1 or more"):
        model.review(data, 0)


def test_a_second_review_shows_the_current_labels_and_can_take_a_correction_back(noisy):
    data, _, model = noisy
    first = model.review(data, 3)
    rows, corrections = first.index, first.assign(label=first["likelier"])
    sheets = [data[:2].assign(label="mid"), corrections]
    model = everyclass.fit(data, add_labels=sheets, **QUICK)
    second = model.review(data)
    assert list(second["label"][[0, 1, *rows]]) == ["mid", "mid", *first["likelier"]]
    assert len(second) == 402 and list(second["everyclass_given"]) == list(second["label"])
    assert model.review(data[::-1]).sort_values("a")["label"].tolist() == list(
        second.sort_values("a")["label"]
    )

    second.loc[rows[0], "label"] = first["label"].iloc[0]
    third = everyclass.fit(data, add_labels=[*sheets, second], **QUICK).review(data)
    assert list(third["label"][rows]) == [first["label"].iloc[0], *first["likelier"][1:]]


def test_labels_that_only_sheets_have_are_reviewed_on_their_own_copy_of_a_row(noisy, caplog):
    labeled = noisy[0][15::4]
    pool = pd.concat([labeled, labeled[:1]], ignore_index=True).drop(columns="label")
    sheet = pool[1:].assign(row=pool.index[1:] + 1, label=np.roll(labeled["label"], -1))
    sheet["everyclass_drawn"] = "at random"
    model = everyclass.fit(pool, add_labels=sheet, **QUICK)
    assert model.review(pool)["label"].sort_index().to_dict() == sheet["label"].to_dict()
    with caplog.at_level("INFO", "everyclass"):
        model.review(pool[:96])
    assert "To review the other 4 added labels" in caplog.text


def test_without_a_second_fit_corrections_withhold_the_met_that_they_could_have_bought(monkeypatch):
    data = pd.DataFrame({"x": np.arange(400) / 2, "label": ["low"] * 200 + ["high"] * 200})
    goal = {"require": ["recall[low]>=0.9", "recall[high]>=0.5"], "time_limit": 1000, **QUICK}
    data.loc[:5, "label"] = "high"
    monkeypatch.setattr("everyclass.progress.Clock.left", 400)  # too little for a second fit
    for corrected, verdict in (data[:2], "met"), (data[200:240], "cannot tell"):
        model = everyclass.fit(data, add_labels=corrected.assign(label="low"), **goal)
        for report in (model.report, model.tune().report):
            assert [one["verdict"] for one in report["requirements"]] == [verdict, "met"]
