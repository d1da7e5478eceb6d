import json

import blobs
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import softmax
from typer.testing import CliRunner

import everyclass
from everyclass import InputError
from everyclass.cli import app

SIX = pd.DataFrame({"score": np.linspace(0.9, 0.4, 6), "label": [1, 1, 0, 1, 0, 0]})


def scored(rows, form=lambda logits: softmax(logits, axis=1), prefix="p_"):
    """What the best ordinary classifier of the blobs would write."""
    distances = ((rows[["a", "b"]].to_numpy()[:, None] - blobs.CENTRES) ** 2).sum(axis=2)
    scores = form(np.log(blobs.MIX) - distances / 2)
    return rows.assign(**{prefix + name: scores[:, k] for k, name in enumerate(blobs.CLASSES)})


@pytest.fixture
def tune(tmp_path):
    def command(rows, *flags):
        rows.to_csv(tmp_path / "scores.csv", index=False)
        line = ["tune", str(tmp_path / "scores.csv"), "--out", str(tmp_path / "rule"), "--json"]
        result = CliRunner().invoke(app, [*line, *map(str, flags)], catch_exceptions=False)
        return everyclass.load(tmp_path / "rule"), json.loads(result.stdout), result.exit_code

    return command


@pytest.mark.parametrize(("floor", "precision"), [(1, 0.75), (0.66, 1)])
def test_best_precision_under_a_recall_floor(tune, floor, precision):
    model, _, _ = tune(SIX, "--objective", "precision[1]", "--require", f"recall[1]>={floor}")
    assert model.evaluate(SIX)["objective"]["value"] == pytest.approx(precision)


def test_the_real_command_reads_a_pipe_and_its_model_predicts_new_scores(run):
    tuned = run("tune", "-", "--out", "rule", input=SIX.to_csv(index=False))
    assert tuned.returncode == 0, tuned.stderr
    assert "Read probabilities: 'score' for '1'" in tuned.stderr
    predicted = run("predict", "rule", "-", input="score\n0.95\n0.1\n")
    assert [line.split(",")[0] for line in predicted.stdout.split()] == ["prediction", "1", "0"]


@pytest.mark.parametrize(
    "spelling",
    [
        {},
        {"form": lambda logits: softmax(logits, axis=1).round(2), "prefix": ""},
        {"form": lambda logits: 500 + 40 * logits, "prefix": "logit."},
    ],
)
def test_scores_in_any_form_come_near_the_best_worst_recall(tune, spelling):
    rows = scored(blobs.training(), **spelling)
    model, record, _ = tune(rows)
    assert record["rows"] == {"labeled": 372, "unlabeled": 3000, "rejected": 0}
    assert model.evaluate(scored(blobs.fresh(), **spelling))["objective"]["value"] > 0.78
    assert model.predict_proba(rows[372:])[:, 2].mean() == pytest.approx(0.032, abs=0.02)


@pytest.mark.parametrize("flags", [[], ["--score", "risk"], ["--score", "<=50K=risk"]])
def test_one_column_scores_two_classes_whichever_way_it_points(tune, flags):
    rows = pd.DataFrame({"risk": np.arange(40) * 25, "label": np.repeat([">50K", "<=50K"], 20)})
    model, _, _ = tune(rows, *flags)
    assert model.predict(rows).tolist() == rows["label"].tolist()


def test_the_figures_come_from_rows_that_the_rule_was_not_tuned_on(tune):
    rows = pd.DataFrame({"score": np.linspace(0.05, 0.95, 20), "label": np.repeat([0, 1], 10)})
    rows.loc[2, "label"] = 1  # only a rule that has seen this row reaches down to it
    model, record, _ = tune(rows, "--objective", "precision[1]", "--require", "recall[1]>=1")
    assert model.evaluate(rows)["per_class"]["1"]["recall"] == 1
    assert record["per_class"]["1"]["recall"] == pytest.approx(10 / 11)


def test_a_requirement_that_is_not_met_exits_with_3(tune):
    rows = pd.DataFrame({"p": np.random.default_rng(0).random(200), "label": np.arange(200) % 2})
    _, record, status = tune(rows, "--require", "recall[*]>=0.9")
    assert status == 3
    assert "not met" in [one["verdict"] for one in record["requirements"]]


def test_subgroups_a_pool_file_and_rows_without_a_score(tune, tmp_path):
    truth, shop = np.tile([0, 1], 100), np.repeat([0, 1], 100)
    rows = pd.DataFrame({"p_1": 0.1 + 0.2 * truth + 0.5 * shop, "shop": shop, "label": truth})
    rows.drop(columns="label").to_csv(tmp_path / "pool.csv", index=False)
    flags = "--objective", "min-subgroup-recall", "--subgroup", "shop"
    gappy = rows.assign(p_1=rows["p_1"].where(rows.index > 2))
    model, record, _ = tune(gappy, *flags, "--unlabeled", tmp_path / "pool.csv")
    assert record["rows"] == {"labeled": 197, "unlabeled": 200, "rejected": 3}
    assert "Left out 3 rows with no number in 'p_1'." in record["warnings"]
    assert model.evaluate(rows)["objective"]["value"] == 1


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        (SIX.rename(columns={"score": "a"}).assign(b=1), [], "Cannot tell which columns"),
        (SIX.assign(label=[0, 1, 2] * 2), [], "Cannot tell which columns"),
        (SIX.assign(p_0=0.1, p_1=0.2, p_2=0.7), [], "no row is labeled: 'p_2'"),
        (SIX.assign(p_0=0.1, p_1=0.2, q_0=0.7, q_1=0.3), [], "sets of scores"),
        (SIX, ["--score", "scroe"], "Did you mean 'score'"),
        (SIX, ["--score", "7=score"], "names '7'"),
        (SIX, ["--score", "label"], "another use"),
        (SIX.assign(score="high"), [], "have a number in 'score'"),
        (SIX.assign(label=1), [], "only one class"),
        (SIX[:0], [], "no rows"),
    ],
)
def test_bad_input_is_refused(tune, rows, flags, message):
    with pytest.raises(InputError, match=message):
        tune(rows, *flags)


def test_tune_reads_and_reports_as_fit_does(run, tmp_path):
    rng = np.random.default_rng(0)
    labels, sites = rng.integers(2, size=(2, 300))
    frame = pd.DataFrame({"score": labels + rng.normal(size=300), "site": sites, "label": labels})
    frame.to_parquet(tmp_path / "scores.parquet")
    goal = "--objective", "min-subgroup-recall", "--subgroup", "site"
    assert run("tune", "scores.parquet", "--out", "model", *goal).returncode == 0
    model = everyclass.load(tmp_path / "model")
    assert model.classes == (0, 1) and model.report["subgroups_before"] == "shared"


@pytest.mark.parametrize(
    "form", [lambda logits: softmax(logits, axis=1), lambda logits: 9 * logits]
)
@pytest.mark.parametrize("classes", [["common", "rare"], blobs.CLASSES])
def test_the_export_of_given_scores_agrees(tune, tmp_path, form, classes):
    rows = scored(blobs.fresh((60, 60, 60)), form).query("label in @classes")
    model, _, _ = tune(rows[["label", *(f"p_{name}" for name in classes[len(classes) == 2 :])]])
    model.export(tmp_path / "rule.onnx")
    rows = rows.assign(p_rare=rows["p_rare"].mask(rows.index % 20 == 0))
    session = onnxruntime.InferenceSession(tmp_path / "rule.onnx")
    _, probabilities = session.run(None, model.export_inputs(rows))
    assert probabilities == pytest.approx(model.predict_proba(rows), abs=1e-5)
