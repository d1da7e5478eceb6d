import blobs
import numpy as np
import pytest

import everyclass
from everyclass.labeling.rounds import Labeling
from everyclass.model import Fitted

QUICK = {"learner": "linear"}


@pytest.fixture(scope="module")
def world():
    truth = blobs.fresh((2400, 480, 120), seed=3)
    data = truth.assign(label=truth["label"].where(truth.index < 450))
    return truth, data, everyclass.fit(data, **QUICK)


def test_suggested_labels_train_and_do_not_measure(world, tmp_path):
    truth, data, first = world
    rows = first.suggest(data, 200)
    sheet = truth.iloc[rows].copy()
    sheet.iloc[:5, -1] = None
    model = everyclass.fit(data, add_labels=sheet, **QUICK)
    report = model.report
    assert report["rows"]["labeled"] == 645 and np.sum(report["confusion"]) == 450
    assert report["round"]["labels"] == 195
    assert report["round"]["before"]["objective"] == first.report["objective"]
    before, after = first.report["objective"]["value"], report["objective"]["value"]
    assert f"min-recall from {before:.3f} to {after:.3f}" in report["training"]["summary"][-1]

    model.save(tmp_path / "model")
    remembered = Fitted.load(tmp_path / "model").part(Labeling)
    assert len(remembered.fingerprints) == 200 and remembered.chosen.sum() == 195


def test_a_new_class_is_named(world):
    truth, data, _ = world
    sheet = truth[450:].nlargest(4, "a").assign(label="far")
    report = everyclass.fit(data, add_labels=[sheet], **QUICK).report
    assert report["round"]["new_classes"] == ["far"] and "before" not in report["round"]
    assert report["training"]["summary"][-1].endswith("They brought 'far'.")
