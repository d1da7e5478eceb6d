import blobs
import numpy as np
import pandas as pd
import pytest

import everyclass

FRESH = blobs.fresh((50, 50, 50))


@pytest.mark.parametrize(
    ("unlabeled", "options", "warning"),
    [
        (30, {"method": "erm", "threshold": 0.1}, "erm makes no pseudo-labels: --threshold."),
        (0, {"method": "csst", "mask": "kl"}, "there are no unlabeled rows: --mask."),
        (30, {"mask": "confidence"}, "both masks keep the same rows: --mask."),
        (30, {"method": "csl", "steering": "damped"}, "the goal's gain: --steering."),
        (0, {"method": "fixmatch"}, "trains as --method erm does."),
        (30, {"method": "la", "require": "recall[rare]>=0.1"}, "only reported on."),
    ],
)
def test_what_has_no_effect_is_said(unlabeled, options, warning):
    data = blobs.training(labeled=(30, 20, 10), unlabeled=(unlabeled, 0, 0))
    warnings = everyclass.fit(data, learner="linear", **options).report["warnings"]
    assert sum(one.endswith(warning) for one in warnings) == 1


def test_a_linear_model_tells_hundreds_of_categories_apart():
    codes = np.repeat(np.arange(200), 5)
    data = pd.DataFrame({"shop": [f"s{code}" for code in codes], "label": codes % 2})
    model = everyclass.fit(data, learner="linear", category="shop", feature="shop")
    assert (model.predict(data) == data["label"]).all()


def test_classes_without_rows_do_not_hide_the_others_in_the_terminal():
    codes = np.repeat(np.arange(36), 4)
    data = pd.DataFrame({"x": codes + np.linspace(0, 0.5, 144), "label": [f"c{c}" for c in codes]})
    shown = str(everyclass.fit(data, learner="linear", method="erm").evaluate(data[-4:]))
    assert any(line.lstrip().startswith("c35") for line in shown.splitlines())


def test_a_broken_objective_shows_its_own_error():
    with pytest.raises(everyclass.InputError, match="with numpy, IndexError"):
        everyclass.fit(blobs.training(), objective=lambda joint: joint.copy()[9, 9])


def test_a_mix_can_be_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mix.csv").write_text("common,2\nmid,1\nrare,1\n")
    model = everyclass.fit(blobs.training(), learner="linear", method="erm", class_mix="~/mix.csv")
    assert model.report["class_mix"]["common"] == 0.5


def test_a_mistyped_keyword_gets_a_hint():
    with pytest.raises(everyclass.InputError, match="Did you mean 'objective'"):
        everyclass.fit("data.csv", objectve="accuracy")


def test_a_pair_of_inputs_and_labels_can_be_evaluated(blob_model):
    pair = FRESH[["a", "b"]], FRESH["label"]
    assert blob_model.evaluate(pair)["confusion"] == blob_model.evaluate(FRESH)["confusion"]
