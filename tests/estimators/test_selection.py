import numpy as np
import pytest

from everyclass import GoalScorer, InputError, LabeledKFold
from everyclass.goals.metrics import OBJECTIVES


class FirstColumn:
    classes_ = np.array([0, 1])

    def predict(self, X):
        return X[:, 0]


# The confusion matrix [[8, 2], [1, 1]] and three unlabeled rows. The second column is a subgroup.
Y = np.repeat([0, 0, 1, 1, np.nan], [8, 2, 1, 1, 3])
X = np.column_stack([np.repeat([0, 1, 0, 1, 1], [8, 2, 1, 1, 3]), np.arange(15) == 9])
VALUES = {
    "answered": 1,
    "min-recall": 0.5,
    "mean-recall": 0.65,
    "min-head-tail-recall": 0.5,
    "accuracy": 0.75,
    "macro-f1": (16 / 19 + 0.4) / 2,
    "g-mean": 0.6325,
    "h-mean": 0.6154,
    "q-mean": 1 - 0.145**0.5,
    "mean-iou": (8 / 11 + 1 / 4) / 2,
    "min-subgroup-recall": 0,
    "cost": -(2 * 1 + 1 * 20) / 12,
    "recall[CLASS]": 0.5,
    "precision[CLASS]": 1 / 3,
    "f1[CLASS]": 0.4,
}


def score(*objective, **options):
    return GoalScorer(*objective, **options)(FirstColumn(), X, Y)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_every_goal_scores_the_labeled_rows(name):
    costs = [[0, 1], [20, 0]] if name == "cost" else None
    value = score(name.replace("CLASS", "1"), costs=costs, subgroup=1)
    assert value == pytest.approx(VALUES[name], abs=1e-4)


def test_a_function_a_mix_and_a_mark_of_ones_own():
    assert score(lambda joint: joint[0, 1]) == pytest.approx(2 / 12)
    assert score("precision[1]", class_mix="balanced") == pytest.approx(0.5 / 0.7)
    marked = np.nan_to_num(Y, nan=-1).astype(int)
    assert GoalScorer("accuracy", unlabeled=-1)(FirstColumn(), X, marked) == pytest.approx(0.75)


def test_a_missed_requirement_scores_below_any_value():
    floors = [score("accuracy", require=f"recall[1]>={floor}") for floor in (0.5, 0.6, 0.9)]
    assert floors == pytest.approx([0.75, -0.1, -0.4])
    assert score(costs=[[0, 1], [20, 0]], require="recall[1]>=0.6") == pytest.approx(-20.1)


def test_a_misspelt_goal_fails_before_a_search_could_hide_it():
    with pytest.raises(InputError, match="Did you mean 'min-recall'"):
        GoalScorer("min-recal")


@pytest.mark.parametrize(("mark", "unlabeled"), [(None, None), (np.nan, None), ("?", "?")])
def test_only_labeled_rows_are_tested_each_once_and_evenly(mark, unlabeled):
    y = np.array([mark] * 5 + ["a"] * 9 + ["b"] * 3 + ["lone"], dtype=object)
    splits = list(LabeledKFold(3, unlabeled=unlabeled).split(np.zeros(18), y))
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(5, 17))
    for train, test in splits:
        assert y[test].tolist() == ["a", "a", "a", "b"]
        assert sorted([*train, *test]) == list(range(18))


def test_the_seed_decides_the_folds():
    def first_test(seed):
        return next(LabeledKFold(random_state=seed).split(range(50), np.arange(50) % 2))[1].tolist()

    assert first_test(0) == first_test(0) != first_test(1)


def test_folds_that_cannot_be_made_are_refused():
    with pytest.raises(InputError, match="Only 12 labeled"):
        list(LabeledKFold(13).split(X, Y))
    with pytest.raises(InputError, match="groups"):
        list(LabeledKFold().split(X, Y, groups=Y))
