import blobs
import numpy as np
import pytest

from everyclass.decide.evidence import Scored, of_labels
from everyclass.decide.tuning import tune_rule
from everyclass.goals.calibration import Recovery, fit_blend, normalised, softmax
from everyclass.goals.confusion import Confusion, tally
from everyclass.goals.decision import decide
from everyclass.goals.goal import state_goal
from everyclass.goals.prior import likeliest_mix


def true_scores(sizes, seed):
    rows = blobs.fresh(sizes, seed)
    scores = -((rows[["a", "b"]].to_numpy()[:, None] - blobs.CENTRES) ** 2).sum(2) / 2
    labels = rows["label"].map(blobs.CLASSES.index).to_numpy(int)
    return Scored(scores, np.zeros(len(rows), int)), labels


@pytest.fixture(scope="module")
def tuned():
    """The confusion on new rows of a rule tuned on the true likelihoods."""
    evidence = of_labels(*true_scores([20_000, 4000, 2000], 1), blobs.MIX)
    new, labels = true_scores([100_000, 20_000, 20_000], 2)

    def confusion(objective, *require):
        goal = state_goal(objective, blobs.CLASSES, blobs.MIX, require=require)
        made = decide(new.probabilities(blobs.MIX), tune_rule(goal, evidence).gain, None)
        return Confusion.of(tally(labels, made, 3), blobs.MIX)

    return confusion


def test_known_optima_of_the_three_blobs(tuned):
    assert tuned("min-recall").recall.min() == pytest.approx(0.850, abs=0.01)
    assert tuned("accuracy").recall == pytest.approx([0.965, 0.727, 0.481], abs=0.01)


@pytest.mark.parametrize(
    ("measure", "operator", "bounds"),
    [
        ("recall", ">=", (0.9, 0.95, 0.98)),
        ("precision", ">=", (0.4, 0.6, 0.8)),
        ("coverage", ">=", (0.15, 0.25, 0.4)),
        ("recall", "<=", (0.8, 0.6, 0.4)),
        ("precision", "<=", (0.2, 0.15, 0.1)),
        ("coverage", "<=", (0.08, 0.04, 0.01)),
    ],
)
def test_a_figure_follows_its_bound(tuned, measure, operator, bounds):
    for bound in bounds:
        value = getattr(tuned("mean-recall", f"{measure}[rare]{operator}{bound}"), measure)[2]
        inside = value - bound if operator == ">=" else bound - value
        assert -0.025 <= inside <= 0.06


def test_several_requirements_hold_at_once(tuned):
    result = tuned("accuracy", "recall[@tail]>=0.8", "precision[mid]>=0.85", "coverage[mid]>=0.06")
    assert result.recall[2] >= 0.79 and result.precision[1] >= 0.83 and result.coverage[1] >= 0.06


def test_a_costly_miss_decides_for_the_unlikeliest_class():
    costs = np.array([[0, 1, 1], [1, 0, 1], [20, 20, 0]])
    goal = state_goal("cost", blobs.CLASSES, blobs.MIX, costs=costs)
    gain = tune_rule(goal, of_labels(*true_scores([20] * 3, 1), blobs.MIX)).gain
    assert decide(np.array([[0.7, 0.2, 0.1], [0.9, 0.09, 0.01]]), gain, None).tolist() == [2, 0]


def test_em_finds_a_changed_mix():
    pool, _ = true_scores([1000, 3000, 6000], 3)
    assert likeliest_mix(pool.scores, blobs.MIX) == pytest.approx([0.1, 0.3, 0.6], abs=0.015)


def test_a_blend_finds_the_temperature_and_drops_noise():
    scored, labels = true_scores([1000] * 3, 4)
    noise = np.random.default_rng(0).normal(size=scored.scores.shape)
    blend = fit_blend(np.array([4 * scored.scores, noise]), labels, np.full(3, 1000))
    assert blend.weights == pytest.approx([0.25, 0], abs=0.04)


def test_probabilities_are_recovered_from_cost_adjusted_scores():
    gain = np.array([[0.5, 0.5, 1], [0, 2.2, 1], [0, 0.5, 4.3]])
    probabilities, prior = np.array([[0.6, 0.3, 0.1]]), np.array([0.7, 0.2, 0.1])
    support = Recovery.of_gain(gain, prior).support(normalised(probabilities @ gain))
    assert softmax(support + np.log(prior)) == pytest.approx(probabilities, abs=0.01)


def test_a_floor_does_not_overshoot_to_make_up_for_labels_worse_than_chance():
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    gaps = 0.02 * rng.standard_normal(200) - 0.01 * (labels - 0.5)
    held, mix = Scored(np.c_[0 * gaps, gaps], 0 * labels), np.full(2, 0.5)
    goal = state_goal("min-recall", "ab", mix, require="recall[b]>=0.8")
    gain = tune_rule(goal, of_labels(held, labels, mix)).gain
    assert 0.8 <= decide(held.probabilities(mix), gain, None).mean() <= 0.85


def test_overconfident_probabilities_still_reach_a_floor_on_accuracy():
    scored, labels = true_scores([3000] * 3, 1)
    held, mix = Scored(3 * scored.scores, scored.subgroups), np.full(3, 1 / 3)
    goal = state_goal("answered", blobs.CLASSES, mix, require="accuracy>=0.97")
    gain = tune_rule(goal, of_labels(held, labels, mix, exact=True)).gain
    made = decide(held.probabilities(mix), gain, None)
    assert (made == labels)[made < 3].mean() == pytest.approx(0.972, abs=0.003)


@pytest.mark.parametrize("width", [30, 31])
def test_the_shortcut_for_many_classes_decides_as_the_product_does(width):
    rng = np.random.default_rng(0)
    probabilities = softmax(3 * rng.standard_normal((500, 30)))
    gain = np.eye(30, width) * rng.uniform(1, 2, width) - rng.uniform(0.5, 0.9, width) * (
        np.arange(width) < 30
    )
    expected = (probabilities @ gain).argmax(axis=1)
    assert (
        decide(probabilities, gain[None], None) == expected
    ).all() and expected.max() == width - 1
