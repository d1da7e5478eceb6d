import numpy as np
import pytest
from scipy.stats import binomtest

from everyclass.goals.goal import state_goal
from everyclass.goals.prior import Mix
from everyclass.report.record import Outcomes, evaluate


def record(counts, objective=None, require=(), mix=None):
    counts = np.array(counts)
    labels, decisions = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), len(counts))
    goal = state_goal(objective, "abcdefghij"[: len(counts)], counts.sum(1), require=require)
    return evaluate(goal, Outcomes(labels, decisions), mix=mix and Mix.given(np.array(mix)))


def exact(hits, rows):
    return pytest.approx(list(binomtest(hits, rows).proportion_ci()))


def test_counted_figures_get_exact_binomial_intervals():
    result = record([[80, 20], [2, 10]])
    rare = result["per_class"]["b"]
    assert rare["recall_interval"] == exact(10, 12)
    assert rare["precision_interval"] == exact(10, 30)
    assert rare["coverage_interval"] == exact(30, 112)
    assert result["accuracy"]["interval"] == exact(90, 112)


@pytest.mark.parametrize(("rows", "verdict"), [(35, "cannot tell"), (36, "met")])
def test_36_flawless_rows_prove_a_recall_of_90_percent(rows, verdict):
    (result,) = record([[50, 5], [0, rows]], require="recall[b]>=0.9")["requirements"]
    assert result["verdict"] == verdict
    assert result.get("to_settle") == ({"class": "b", "labels": 1} if rows == 35 else None)


def test_caps_are_judged_from_the_other_side():
    rules = ["coverage[b]<=0.5", "coverage[b]<=0.27", "coverage[b]<=0.1"]
    verdicts = [
        one["verdict"] for one in record([[80, 20], [2, 10]], require=rules)["requirements"]
    ]
    assert verdicts == ["met", "cannot tell", "not met"]


def test_the_labels_asked_for_do_settle_a_precision_floor():
    counts, rule = np.array([[950, 50], [4, 16]]), "precision[b]>=0.2"
    (result,) = record(counts, require=rule, mix=[0.98, 0.02])["requirements"]
    assert result["verdict"] == "cannot tell"
    asked = result["to_settle"]
    grows = np.array([asked["class"] in (name, None) for name in "ab"])
    growth = 1 + grows * asked["labels"] / counts[grows].sum()
    more = np.round(counts * growth[:, None]).astype(int)
    assert record(more, require=rule, mix=[0.98, 0.02])["requirements"][0]["verdict"] == "met"


def test_a_precision_floor_is_not_met_by_never_predicting_the_class():
    result = record([[100, 0], [10, 0]], require="precision[b]>=0.1")
    assert result["requirements"][0]["verdict"] == "not met"
    assert result["per_class"]["b"]["precision"] is None


def test_a_class_without_rows_is_null_and_the_goal_covers_the_rest():
    result = record([[9, 1, 0], [2, 8, 0], [0, 0, 0]], require="recall[c]>=0.9")
    assert result["per_class"]["c"]["recall"] is None
    assert result["objective"]["value"] == pytest.approx(0.8)
    assert result["requirements"][0]["verdict"] == "cannot tell"
    assert result["requirements"][0]["to_settle"] == {"class": "c", "labels": 36}
    assert any("covers the other classes" in warning for warning in result["warnings"])


def test_the_worst_class_interval_allows_for_unlucky_classes():
    """Ten classes of ten rows, each with a true recall of 0.8: the observed minimum is near 0.6."""
    rng, held = np.random.default_rng(0), []
    for _ in range(20):
        hits = rng.binomial(10, 0.8, size=10)
        low, high = record(np.diag(hits) + np.roll(np.diag(10 - hits), 1, 1))["objective"][
            "interval"
        ]
        held.append(low <= 0.8 <= high)
        assert low > 0.05 and high < 0.99
    assert np.mean(held) >= 0.9


def test_drawn_intervals_match_the_binomial_where_one_class_holds_all_doubt():
    result = record([[100_000, 0], [4, 36]], "mean-recall")
    expected = (1 + np.array(binomtest(36, 40).proportion_ci())) / 2
    assert result["objective"]["interval"] == pytest.approx(expected, abs=0.012)


def test_a_thousand_classes_give_a_summary_of_one_screen_or_so():
    labels = np.repeat(np.arange(1000), 4)
    decisions = np.where(np.arange(4000) % 7 == 0, (labels + 1) % 1000, labels)
    goal = state_goal(
        None, [f"c{code}" for code in range(1000)], np.full(1000, 4), require="recall[*]>=0.9"
    )
    result = evaluate(goal, Outcomes(labels, decisions))
    lines = str(result).splitlines()
    assert len(lines) < 60 and len(result["warnings"][0]) < 300
    assert "worst 30 of 1,000 classes" in str(result) and "990 more requirements" in str(result)
