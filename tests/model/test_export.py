import json
import os
from dataclasses import replace
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

import everyclass
from everyclass.cli import app
from everyclass.learners.linear import Features

CLASSES = np.array(["007", "<b>", "日本語"], dtype=object)
COSTS = pd.DataFrame([[0, 1, 3], [2, 0, 1], [20, 5, 0]], CLASSES, CLASSES)
BY_SITE = {"objective": "min-subgroup-recall", "subgroup": "site"}


def rows(count, seed):
    rng = np.random.default_rng(seed)
    codes = rng.choice(3, count, p=[0.6, 0.25, 0.15])
    site = rng.choice(["north", "south", ""], count)
    return pd.DataFrame(
        {
            "colour": np.array(["red", "green", "blue", "grey"])[codes + (rng.random(count) < 0.5)],
            "a": (rng.normal(size=count) + codes * (1 + (site == "north"))).astype("f4"),
            "site": site,
            "b": np.where(rng.random(count) < 0.1, np.nan, rng.normal(size=count) - codes % 2),
            "label": CLASSES[codes],
        }
    ).astype({"b": "f4"})


def exported(model, tmp_path):
    model.export(tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    return onnxruntime.InferenceSession(tmp_path / "m.onnx")


def feed_by_metadata(session, frame):
    """As a user would, with nothing but the file."""
    about, feed = session.get_modelmeta().custom_metadata_map, {}
    for one in session.get_inputs():
        cells = frame[list(json.loads(about[one.name]))]
        if one.name == "numbers":
            feed[one.name] = cells.to_numpy("f8" if "double" in one.type else "f4")
        else:
            feed[one.name] = cells.fillna("").to_numpy(object)
    return feed | {name: feed[name][:, 0] for name in feed.keys() & {"subgroup"}}


def assert_same(session, feed, model, frame):
    names, probabilities = session.run(["prediction", "probabilities"], feed)
    assert names.tolist() == model.predict(frame).tolist() and len(set(names)) > 1
    np.testing.assert_allclose(probabilities, model.predict_proba(frame), atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "posthoc"},
        {"method": "posthoc", "learner": "forest", **BY_SITE},
        {"method": "posthoc", "learner": "linear", "require": "coverage[<b>]>=0.4", **BY_SITE},
        {"method": "erm", "learner": "boosting"},
        {"method": "csl", "steps": 30, "costs": COSTS},
    ],
    ids=["blend", "forest by subgroup", "full gain by subgroup", "no rule", "network with costs"],
)
def test_onnxruntime_answers_as_predict_does(options, tmp_path):
    model, new = everyclass.fit(rows(200, 0), **options), rows(300, 1)
    new.loc[:19, "colour"], new.loc[10:59, "site"] = "mauve", "west"
    new.loc[60:69, "colour"], new.loc[70:79, "site"] = None, None
    new.loc[80:83, "a"] = np.array([np.nan, np.inf, 1e30, -1e6], dtype="f4")
    session = exported(model, tmp_path)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(CLASSES)
    assert_same(session, feed_by_metadata(session, new), model, new)
    assert_same(session, model.export_inputs(new), model, new)


@pytest.fixture(scope="module")
def linear():
    return everyclass.fit(rows(200, 0), method="posthoc", learner="linear")


def test_numbers_too_fine_for_float32_are_taken_as_float64(tmp_path):
    frame = rows(200, 0)[["a", "label"]].assign(a=lambda f: f["a"].astype(float) + 1.7e9)
    model = everyclass.fit(frame, method="posthoc", learner="linear")
    session = exported(model, tmp_path)
    assert_same(session, {"numbers": frame[["a"]].to_numpy()}, model, frame)


def test_categories_alone_need_no_numbers(tmp_path):
    frame = rows(200, 0)[["colour", "label"]]
    model = everyclass.fit(frame, method="posthoc", learner="linear")
    session = exported(model, tmp_path)
    assert_same(session, {"categories": frame[["colour"]].to_numpy(object)}, model, frame)


def test_a_date_is_given_as_the_warning_says(tmp_path, caplog):
    frame = rows(200, 0)
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta((frame["a"] * 40).round(), "D")
    frame = frame[["label"]].assign(when=when)
    model = everyclass.fit(frame, method="posthoc", learner="linear")
    session = exported(model, tmp_path)
    origin = pd.Timestamp(caplog.text.split("days since ")[1].split()[0])
    parts = (when - origin) / pd.Timedelta(days=1), when.dt.month, when.dt.day_of_week
    assert_same(session, {"numbers": np.column_stack(parts).astype("f4")}, model, frame)


def test_what_cannot_be_exported_is_refused(linear, tmp_path, monkeypatch):
    own = everyclass.fit(rows(100, 0)[["a", "label"]], method="erm", learner=GaussianNB())
    with pytest.raises(everyclass.InputError, match="'GaussianNB' is Python code"):
        own.export(tmp_path / "m.onnx")
    with pytest.raises(everyclass.InputError, match="reads no column"):
        everyclass.Model(
            replace(linear._fitted, plan=replace(linear._fitted.plan, columns=()))
        ).export(tmp_path / "m.onnx")
    # A change to the model's arithmetic that the graph has not followed.
    features = Features.__call__
    monkeypatch.setattr(Features, "__call__", lambda self, inputs: features(self, inputs) * 1.1)
    with pytest.raises(everyclass.InputError, match="get other answers"):
        linear.export(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_the_command_says_what_the_file_takes(linear, run, tmp_path):
    linear.save(tmp_path / "model")
    done, new = run("export", "model", "--out", "m.onnx"), rows(50, 2)
    assert done.returncode == 0 and "'numbers' takes 'a', 'b'" in done.stderr, done.stderr
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert_same(session, feed_by_metadata(session, new), linear, new)
    with pytest.raises(everyclass.InputError, match="would overwrite the input"):
        app(["export", f"{tmp_path}/model", "--out", f"{tmp_path}/model/model.json"])


def test_an_encoder_stays_outside_and_says_so(tmp_path, caplog):
    frame = rows(100, 0)
    frame = frame[["label"]].assign(text="a " + frame["colour"] + " thing from " + frame["site"])
    model = everyclass.fit(frame, text="text", encoder="tfidf", method="posthoc", learner="linear")
    assert_same(exported(model, tmp_path), model.export_inputs(frame), model, frame)
    assert "does not encode the tfidf column 'text'" in caplog.text


def test_the_guides_snippet_agrees_on_a_numbered_category_with_an_empty_cell(tmp_path, monkeypatch):
    frame = rows(300, 0)
    frame["ward"] = pd.array(pd.factorize(frame.pop("colour"))[0] + 1, "Int64")
    frame["stamp"] = 1.7e9 + 3 * frame.pop("a").astype(float)  # which needs float64
    frame.loc[0, "ward"] = None
    monkeypatch.chdir(tmp_path)
    frame.to_csv("test.csv", index=False)
    model = everyclass.fit("test.csv", category="ward", learner="linear", **BY_SITE)
    model.export("model.onnx")
    guide = (Path(__file__).parents[2] / "docs/guides/export.md").read_text("utf-8")
    exec(guide.split("```python")[1].split("```")[0], snippet := {})
    assert_same(snippet["session"], feed := snippet["feed"], model, "test.csv")
    as_floats = pd.read_csv("test.csv")["ward"].astype(str).fillna("")
    feed["categories"][:, list(json.loads(snippet["about"]["categories"])).index("ward")] = (
        as_floats
    )
    assert "1.0" in feed["categories"]
    assert_same(snippet["session"], feed, model, "test.csv")
