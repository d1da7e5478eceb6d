import json

import blobs
import numpy as np
import pandas as pd
import pytest

import everyclass


def test_predict_frame_is_what_the_command_writes_on_the_index_of_the_input(
    blob_model, run, tmp_path
):
    new = blobs.fresh((5, 5, 5)).rename(index=lambda row: f"order {20 - row}")
    blob_model.save(tmp_path / "model")
    new.to_parquet(tmp_path / "new.parquet", index=False)
    run("predict", "model", "new.parquet", "--keep", "a", "--out", "out.parquet", check=True)
    written = pd.read_parquet(tmp_path / "out.parquet").set_axis(new.index)
    pd.testing.assert_frame_equal(
        blob_model.predict_frame(new, keep="a"), written, check_dtype=False
    )


def test_predict_frame_keeps_the_type_of_the_labels_and_the_place_of_a_broken_row(tmp_path):
    frame = blobs.fresh((30, 30, 0))
    model = everyclass.fit(frame.assign(label=(frame["label"] == "mid") * 7), learner="linear")
    assert model.predict_frame(frame)["prediction"].dtype.kind == "i"
    (tmp_path / "new.csv").write_text("a,b\n-3,0\n1,2,3\n6,0\n")
    assert list(model.predict_frame(tmp_path / "new.csv")["prediction"]) == [0, None, 7]


def test_evaluate_needs_the_weights_of_the_model_unless_told_that_there_are_none(run, tmp_path):
    frame = blobs.fresh((30, 30, 30))
    weights = 1.0 + 9 * (frame["a"] > 1)
    model = everyclass.fit(frame.assign(w=weights), sample_weight="w", learner="linear")
    is_right = model.predict(frame) == frame["label"]
    weighted = model.evaluate(frame, sample_weight=weights)["accuracy"]["value"]
    assert weighted == pytest.approx(np.average(is_right, weights=weights))
    model.save(tmp_path / "model")
    frame.to_csv(tmp_path / "new.csv", index=False)
    line = "evaluate", "model", "new.csv", "--json"
    assert "--sample-weight none" in run(*line).stderr
    plain = json.loads(run(*line, "--sample-weight", "none", "--group", "none").stdout)
    assert plain["accuracy"]["value"] == pytest.approx(is_right.mean())


def test_a_guess_at_another_unit_can_be_overruled(run, tmp_path):
    frame = blobs.fresh((60, 60, 60)).eval("a = a + 50")
    rows, cents = frame[["a", "b"]], frame[["a", "b"]].eval("a = 100 * a")
    classifier = everyclass.CSSTClassifier(estimator="linear").fit(rows, frame["label"])
    with pytest.raises(everyclass.InputError, match="--trust-units"):
        classifier.predict(cents)
    answers = classifier.set_params(trust_units=True).predict(cents).tolist()
    assert classifier.predict_proba(cents).shape == (180, 3)
    assert list(classifier.model_.predict_frame(cents, trust_units=True)["prediction"]) == answers
    classifier.model_.save(tmp_path / "model")
    cents.to_csv(tmp_path / "cents.csv", index=False)
    run("predict", "model", "cents.csv", "--trust-units", "--out", "out.csv")
    assert list(pd.read_csv(tmp_path / "out.csv")["prediction"]) == answers
