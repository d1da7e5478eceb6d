import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from everyclass.csst.gain import Lagrangian, condition
from everyclass.csst.multipliers import DampedRule, PaperRule
from everyclass.goals.confusion import Confusion
from everyclass.goals.decision import decide
from everyclass.goals.goal import state_goal

PRIOR = np.array([0.7, 0.2, 0.1])
PAPER, DAMPED = PaperRule(0.25), DampedRule(1.0, trust_per_row=0.2, adaptive=True)
COVERAGE = f"coverage[*]>={0.95 / 3}"
GOALS = [
    ("min-recall", ()),
    ("min-head-tail-recall", ()),
    ("mean-recall", (COVERAGE,)),
    ("accuracy", ("precision[c]>=0.9", "recall[@head]<=0.5")),
    ("macro-f1", ("coverage[a]<=0.2",)),
    ("h-mean", ()),
    ("precision[c]", ("recall[c]>=0.5",)),
]


def objective(name, require=(), prior=PRIOR, mix=None, **more):
    goal = state_goal(name, "abcdefghijklmnopqrst"[: len(prior)], prior, require=require, **more)
    return Lagrangian(goal, prior, prior if mix is None else mix)


def with_recalls(recalls, rows=100):
    recalls = np.array(recalls)
    counts = np.diag(recalls) + np.roll(np.diag(1 - recalls), 1, axis=1)
    return Confusion.of(counts * np.reshape(rows, (-1, 1)))


def test_algorithm_1_by_hand():
    worst = objective("min-recall")
    state = PAPER.update(worst, worst.start(), with_recalls([0.9, 0.6, 0.3]))
    assert state.worst == pytest.approx([0.308669, 0.332709, 0.358622], abs=1e-6)
    assert worst.gain(state)[0] == pytest.approx(np.diag([0.440955, 1.663546, 3.586220]), abs=1e-6)


def test_algorithm_2_by_hand():
    covering = objective("mean-recall", COVERAGE)
    state = PAPER.update(covering, covering.start(), Confusion.of(np.diag([5, 3, 2])))
    assert state.required == pytest.approx([0, 0.004167, 0.029167], abs=1e-6)
    state.required[:] = 0, 0.5, 1
    expected = [[0.476190, 0.5, 1], [0, 2.166667, 1], [0, 0.5, 4.333333]]
    assert covering.gain(state)[0] == pytest.approx(np.array(expected), abs=1e-6)


def test_coverage_gain_under_another_mix():
    mix = np.full(3, 1 / 3)
    covering = objective("mean-recall", "coverage[c]>=0.3", mix=mix)
    state = covering.start()
    state.required[:] = 2
    assert covering.gain(state)[0, :2, 2] == pytest.approx((2 * mix / PRIOR)[:2])


def test_head_and_tail_share_two_multipliers():
    prior = np.arange(20, 0, -1) / 210
    worst = objective("min-head-tail-recall", prior=prior)
    state = PAPER.update(worst, worst.start(), with_recalls([0.9] * 18 + [0.2, 0.4]))
    head, tail = np.exp([-0.25 * 0.9, -0.25 * 0.3]) / np.exp([-0.25 * 0.9, -0.25 * 0.3]).sum()
    assert worst.gain(state)[0].diagonal() * prior == pytest.approx(
        [head / 18] * 18 + [tail / 2] * 2
    )

    covering = objective(
        "mean-recall", ["coverage[@head]>=0.0475", "coverage[@tail]>=0.0475"], prior
    )
    state = PAPER.update(covering, covering.start(), Confusion.of(np.diag(prior)))
    assert state.required == pytest.approx([0, 0.25 * (0.0475 - 1.5 / 210)])
    assert covering.gain(state)[0, 0, 1:] == pytest.approx([0] * 17 + [state.required[1] / 2] * 2)


def test_accuracy_and_mean_recall_are_the_plain_and_the_adjusted_gain():
    for name, expected in (("accuracy", np.eye(3)), ("mean-recall", np.diag(1 / PRIOR / 3))):
        plain = objective(name)
        assert plain.gain(plain.start())[0] == pytest.approx(expected)


@pytest.mark.parametrize("steering", [PAPER, DAMPED])
def test_a_class_without_rows_keeps_its_multiplier(steering):
    worst = objective("min-recall", "recall[c]>=0.9")
    state = worst.start()
    for _ in range(50):
        state = steering.update(worst, state, with_recalls([0.9, 0.6, 0], rows=[50, 50, 0]))
    assert state.worst[2] == pytest.approx(1 / 3)
    assert state.worst[1] > state.worst[0]
    assert state.required == [0]


def test_damping_settles_further_out_the_more_rows_there_are():
    worst, settled = objective("min-recall"), []
    for rows in (5, 50):
        state = worst.start()
        for _ in range(200):
            state = DAMPED.update(worst, state, with_recalls([0.9, 0.8, 0.7], rows))
        settled.append(np.log(state.worst[2] / state.worst[0]))
    assert settled == pytest.approx([0.2 * 5 * 0.2, 0.2 * 50 * 0.2], rel=1e-3)


def test_feasible_results_come_first_then_the_nearest_then_the_best():
    floor = objective("accuracy", "recall[c]>=0.8")
    ordered = [[1, 1, 0.2], [0.9, 0.9, 0.7], [0.3, 0.3, 0.9], [0.5, 0.5, 0.8]]
    standings = [floor.assess(with_recalls(recalls)) for recalls in ordered]
    assert standings == sorted(set(standings))


@given(st.sampled_from(GOALS), st.sampled_from([PAPER, DAMPED]), st.integers(0, 2**32))
def test_updates_keep_multipliers_valid_and_the_gain_trainable(goal, steering, seed):
    rng = np.random.default_rng(seed)
    prior = rng.dirichlet([0.3] * 3) + 1e-6
    steered = objective(*goal, prior=prior / prior.sum(), mix=rng.dirichlet([1] * 3))
    state = steered.start()
    for _ in range(8):
        counts = rng.poisson(rng.choice([0, 0.5, 30], size=(3, 3)))
        state = steering.update(steered, state, Confusion.of(counts, steered.mix))
    assert (state.required >= 0).all() and (state.worst > 0).all()
    assert not len(state.worst) or state.worst.sum() == pytest.approx(1)
    gain = condition(steered.gain(state), steered.prior)[0]
    assert np.isfinite(gain).all() and (gain >= 0).all() and (gain.diagonal() > 0).all()


@given(st.integers(0, 2**32), st.integers(2, 8))
def test_conditioning_leaves_the_best_decision_alone(seed, n_classes):
    rng = np.random.default_rng(seed)
    gain = rng.normal(size=(1, n_classes, n_classes)) + 8 * np.eye(n_classes)
    probabilities, prior = rng.dirichlet(np.ones(n_classes), 50), rng.dirichlet([9] * n_classes)
    conditioned = condition(gain * 10 ** rng.uniform(-6, 6), prior)
    assert (decide(probabilities, conditioned, None) == decide(probabilities, gain, None)).all()
    assert (prior @ conditioned[0]).sum() == pytest.approx(1)


@given(st.lists(st.integers(0, 100), min_size=3, max_size=3, unique=True))
def test_algorithm_1_favours_the_class_with_the_lowest_recall(percents):
    recalls = np.array(percents) / 100
    worst = objective("min-recall")
    weights = PAPER.update(worst, worst.start(), with_recalls(recalls)).worst
    assert (np.diff(weights[np.argsort(recalls)]) < 0).all()


def test_all_but_the_losses_import_without_torch():
    code = "from everyclass.csst import gain, mask, multipliers, theory\n"
    code += "import sys; print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
