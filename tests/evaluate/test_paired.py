"""The paired difference, on answers whose difference is known."""

import numpy as np
import pytest

from everyclass.evaluate.paired import paired_difference
from everyclass.evaluate.record import Outcomes
from everyclass.goals import metrics
from everyclass.goals.confusion import Confusion, tally
from everyclass.goals.goal import state_goal

LABELS = np.arange(1000) % 2


def wrong(rows):
    answers = LABELS.copy()
    answers[rows] ^= 1
    return answers


def accuracy(old, new, **sampling):
    return paired_difference(metrics.Accuracy(), 2, Outcomes(LABELS, new, **sampling), old)


def test_it_is_near_the_interval_of_mcnemar():
    found = accuracy(wrong(np.r_[:300]), wrong(np.r_[60:330]))
    error = np.sqrt(60 + 30 - 30**2 / 1000) / 1000
    assert (found.old, found.new) == pytest.approx((0.7, 0.73))
    assert (found.low, found.high) == pytest.approx(0.03 + error * np.r_[-1.96, 1.96], abs=0.002)
    assert found.gain_is_above(0)
    assert not found.loss_is_above(0)


def test_answers_that_agree_may_yet_differ_on_other_rows():
    found = accuracy(wrong(np.r_[:300]), wrong(np.r_[:300]))
    assert -0.004 < found.low < -0.001 < 0.001 < found.high < 0.004


def test_a_gain_in_one_group_is_no_evidence():
    old, new = wrong(np.r_[:300]), wrong(np.r_[50:300])
    assert accuracy(old, new).gain_is_above(0.03)
    assert not accuracy(old, new, groups=np.arange(1000) // 50).gain_is_above(0)
    assert np.isnan(accuracy(old, new, groups=np.zeros(1000, int)).low)


def test_weights_can_turn_the_sign():
    weights = np.r_[np.ones(900), np.full(100, 11.0)]
    found = accuracy(wrong(np.r_[:100]), wrong(np.r_[950:1000]), weights=weights)
    assert found.new - found.old == pytest.approx((100 - 550) / 2000)
    assert found.loss_is_above(0.1)


@pytest.mark.parametrize("name", [name.replace("CLASS", "b") for name in metrics.OBJECTIVES])
def test_each_objective_with_unanswered_rows_and_an_unknown_class(name):
    rng = np.random.default_rng(0)
    labels, subgroups = rng.choice(4, 900, p=[0.5, 0.3, 0.15, 0.05]), rng.integers(2, size=900)
    luck, guesses = rng.random(900), rng.integers(4, size=900)
    old, new = (np.where(luck < share, labels, guesses) for share in (0.4, 0.9))
    costs = 1 - np.eye(3) if name == "cost" else None
    metric = state_goal(name, "abc", np.r_[3, 2, 1], costs=costs, n_subgroups=2).metric
    found = paired_difference(metric, 3, Outcomes(labels, new, subgroups), old)
    for value, answers in ((found.old, old), (found.new, new)):
        counts = tally(labels, answers, 3, subgroups, 2)
        assert value == pytest.approx(metric.value(Confusion.of(counts, has_unknown=True)))
    assert found.low < found.new - found.old < found.high
    assert found.gain_is_above(0)
