import numpy as np
import pytest
import torch
from sklearn import metrics

from everyclass import InputError
from everyclass.goals.confusion import Confusion, tally
from everyclass.goals.goal import state_goal

COSTS = np.array([[0, 1, 2], [3, 0, 1], [20, 5, 0]], dtype=float)


def figure(objective, classes="abc"):
    costs = COSTS if objective == "cost" else None
    return state_goal(objective, classes, np.arange(len(classes), 0, -1), costs=costs).metric


def test_figures_of_a_small_matrix():
    confusion = Confusion.of([[8, 2], [1, 1]])
    assert confusion.recall == pytest.approx([0.8, 0.5])
    assert confusion.coverage == pytest.approx([0.75, 0.25])
    expected = {"g-mean": 0.6325, "h-mean": 0.6154, "q-mean": 0.6192, "min-recall": 0.5}
    for name, value in expected.items():
        assert figure(name, "ab").value(confusion) == pytest.approx(value, abs=1e-4)


def test_figures_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.choice(3, 500, p=[0.7, 0.2, 0.1])
    made = np.where(rng.random(500) < 0.6, truth, rng.choice(3, 500))
    expected = {
        "accuracy": metrics.accuracy_score(truth, made),
        "mean-recall": metrics.balanced_accuracy_score(truth, made),
        "macro-f1": metrics.f1_score(truth, made, average="macro"),
        "mean-iou": metrics.jaccard_score(truth, made, average="macro"),
        "f1[c]": metrics.f1_score(truth == 2, made == 2),
        "precision[b]": metrics.precision_score(truth == 1, made == 1),
        "recall[a]": metrics.recall_score(truth == 0, made == 0),
        "cost": COSTS[truth, made].mean(),
    }
    confusion = Confusion.of(tally(truth, made, 3))
    assert {name: figure(name).value(confusion) for name in expected} == pytest.approx(expected)


def test_precision_follows_the_mix_and_recall_does_not():
    confusion = Confusion.of([[90, 10], [10, 90]], mix=[0.99, 0.01])
    assert confusion.recall == pytest.approx([0.9, 0.9])
    assert confusion.precision[1] == pytest.approx(0.0833, abs=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "mean-recall",
        "g-mean",
        "h-mean",
        "q-mean",
        "accuracy",
        "macro-f1",
        "mean-iou",
        "f1[b]",
        "precision[c]",
    ],
)
def test_a_gradient_predicts_what_moving_rows_does(name):
    counts = 1e6 * np.array([[70, 20, 10], [15, 60, 25], [5, 40, 55]])
    mix, smooth = np.array([0.6, 0.3, 0.1]), figure(name)
    before = Confusion.of(counts, mix)
    gradient = smooth.gradient(before)
    for truth, source, target in [(0, 0, 2), (1, 2, 1), (2, 1, 2), (0, 1, 2)]:
        moved = counts.copy()
        moved[truth, [source, target]] += -100, 100
        change = smooth.value(Confusion.of(moved, mix)) - smooth.value(before)
        expected = gradient[truth, target] - gradient[truth, source]
        assert change / 1e-6 == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "macro_f1",
    [
        lambda joint: np.mean(2 * np.diag(joint) / (joint.sum(0) + joint.sum(1))),
        lambda joint: torch.mean(2 * torch.diag(joint) / (joint.sum(0) + joint.sum(1))),
    ],
)
def test_a_users_function_may_be_numpy_or_torch(macro_f1):
    confusion = Confusion.of([[70, 20, 10], [5, 30, 5], [1, 2, 7]])
    own, built_in = figure(macro_f1), figure("macro-f1")
    assert own.value(confusion) == pytest.approx(built_in.value(confusion))
    steps = [
        g - g.diagonal()[:, None] for g in (own.gradient(confusion), built_in.gradient(confusion))
    ]
    assert steps[0] / steps[0].min() == pytest.approx(steps[1] / steps[1].min(), abs=0.02)


def test_a_function_that_fails_is_refused():
    with pytest.raises(InputError, match="fails on a 3 x 3"):
        figure(lambda joint: joint[7, 7])
