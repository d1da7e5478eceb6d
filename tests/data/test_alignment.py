"""A Series is never matched by position against what its index says."""

import blobs
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import everyclass
from everyclass.data.alignment import aligned

FRAME = blobs.fresh((30, 30, 30)).reset_index(drop=True)
X, Y = FRAME[["a", "b"]], FRAME["label"]
QUICK = {"learner": "linear", "method": "csl"}


def shuffled(values):
    return values.sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def model():
    return everyclass.fit(X, Y, **QUICK)


@pytest.mark.parametrize(
    ("of_rows", "of_values", "expected"),
    [
        ("abc", "cab", [20, 30, 10]),
        ("aab", "aab", [10, 20, 30]),
        ("abc", range(3), [10, 20, 30]),  # made from a list
        (range(3), [7, 2, 5], [10, 20, 30]),  # the frame's was reset after a split
        (range(3), [2, 0, 1], None),
        ([2, 0, 1], range(3), None),
        ("abc", "abd", None),
        ("aab", "aba", None),
    ],
)
def test_the_rule(of_rows, of_values, expected):
    rows, values = pd.DataFrame(index=list(of_rows)), pd.Series([10, 20, 30], list(of_values))
    if expected is None:
        with pytest.raises(everyclass.InputError, match=r"by index.*by position"):
            aligned(values, rows, "label")
    else:
        assert aligned(values, rows, "label").tolist() == expected


def test_named_rows_are_matched_by_index(model):
    named = FRAME.rename(index="order {}".format)
    rows, labels = named[["a", "b"]], shuffled(named["label"])
    assert everyclass.fit(rows, labels, **QUICK).report["confusion"] == model.report["confusion"]
    assert model.evaluate(rows, labels)["confusion"] == model.evaluate(X, Y)["confusion"]
    tuner = everyclass.GoalTuner(LogisticRegression()).fit(rows, labels)
    assert tuner.score(rows, labels) == np.mean(tuner.predict(X) == Y) > 0.7


ONES, WRONG = shuffled(pd.Series(1, X.index)), shuffled(Y)
CLASSIFIER, TUNER = everyclass.CSSTClassifier(), everyclass.GoalTuner(LogisticRegression())


@pytest.mark.parametrize(
    "call",
    [
        lambda model: everyclass.fit(X, WRONG),
        lambda model: everyclass.fit(X, Y, group=ONES),
        lambda model: everyclass.fit(X, Y, sample_weight=ONES),
        lambda model: everyclass.fit(X, Y, split_by_time=ONES),
        lambda model: everyclass.fit(X, Y, val=(X, WRONG)),
        lambda model: everyclass.fit(X, Y, test=(X, WRONG)),
        lambda model: model.evaluate(X, WRONG),
        lambda model: model.evaluate((X, WRONG)),
        lambda model: model.tune(val=(X, WRONG)),
        lambda model: CLASSIFIER.fit(X, WRONG),
        lambda model: CLASSIFIER.fit(X, Y, sample_weight=ONES),
        lambda model: CLASSIFIER.score(X, WRONG),
        lambda model: TUNER.fit(X, WRONG),
        lambda model: TUNER.fit(X, Y, groups=ONES),
        lambda model: everyclass.GoalScorer()(CLASSIFIER, X, WRONG),
    ],
)
def test_every_way_in_stops_at_another_order(model, call):
    with pytest.raises(everyclass.InputError, match="in another order"):
        call(model)
