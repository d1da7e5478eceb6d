import numpy as np
import pytest

from everyclass.evaluate.judge import Doubts, judge
from everyclass.goals.confusion import Confusion
from everyclass.goals.requirements import parse_requirement

CLASSES = ["well", "sick"]


class Given:
    """Intervals with a known end. A fifth of the rows are sick, and a fifth are predicted so."""

    confusion = Confusion.of([[784, 16], [16, 184]])
    pool_rows = coverage_rows = 0

    def __init__(self, interval):
        self.interval = interval

    def mean(self, measure, members, tail):
        return self.interval

    def may_predict(self, members):
        return True

    def unmeasured(self, requirement):
        return []


def judged(rule, end, labels=None, **size):
    (requirement,) = parse_requirement(rule, CLASSES, np.array([False, True]))
    doubts = Doubts([{"cause": "Why.", "remedy": "How.", **size}], labels)
    return judge(requirement, Given((end, 1) if ">" in rule else (0, end)), CLASSES, doubts)


@pytest.mark.parametrize(
    ("figure", "size", "falls_to"),
    [
        ("recall[sick]", {"stray": 0.2}, 0.9 * 0.16 / 0.36),
        ("precision[sick]", {"stray": 0.2, "resemble": {"sick": 1.0}}, 0.9 * 0.16 / 0.36),
        ("recall[sick]", {"leak": {"sick": 0.5}}, 0.45),
        ("recall[@tail]", {"leak": {"sick": 0.5}}, 0.45),
        ("precision[sick]", {"leak": {"well": 0.25}}, 0.45),
        ("recall[sick]", {"worth": {"sick": 1 / 16}}, 0.84),
        ("accuracy", {"stray": 0.2}, 0.72),
        ("answered", {"stray": 0.2}, 0.72),
    ],
)
def test_met_is_withheld_only_within_the_findings_reach(figure, size, falls_to):
    assert judged(f"{figure}>={falls_to - 0.005}", 0.9, **size)["verdict"] == "met"
    entry = judged(f"{figure}>={falls_to + 0.005}", 0.9, **size)
    assert entry["verdict"] == "cannot tell" and entry["reason"] == "Why. How."
    assert entry["to_settle"]["labels"] is None


def test_a_cap_is_pushed_upward():
    assert judged("coverage[sick]<=0.3", 0.2, stray=0.1)["verdict"] == "met"
    assert judged("coverage[sick]<=0.3", 0.2, stray=0.2)["verdict"] == "cannot tell"


def test_a_finding_that_cannot_move_a_figure_leaves_met_on_the_very_bound():
    assert judged("recall[sick]>=0.9", 0.9, stray=0.2, resemble={"sick": 1.0})["verdict"] == "met"
    assert judged("recall[well]>=0.9", 0.9, leak={"sick": 0.5})["verdict"] == "met"
    assert judged("recall[sick]>=0.1", 0.1, stray=0.1, of_no_class=True)["verdict"] == "met"


def test_stray_rows_weigh_more_on_a_class_that_is_rarer_among_the_labels():
    assert judged("recall[sick]>=0.5", 0.9, stray=0.1)["verdict"] == "met"
    assert judged("recall[sick]>=0.5", 0.9, np.array([90, 10]), stray=0.1)["verdict"] != "met"
