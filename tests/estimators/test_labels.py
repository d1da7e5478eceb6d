import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.naive_bayes import GaussianNB

from everyclass import CSSTClassifier, GoalTuner, InputError

# Ten rows near 0, ten near 10, and four more near 0.
X = (np.repeat([0, 10, 0], [10, 10, 4]) + np.linspace(0, 1, 24))[:, None]


def labels(first, second, mark):
    return [first] * 10 + [second] * 10 + [mark] * 4


@pytest.fixture(params=[CSSTClassifier, GoalTuner])
def make(request):
    return lambda **options: request.param(
        estimator=GaussianNB(), objective="mean-recall", **options
    )


@pytest.mark.parametrize(
    ("y", "classes", "kind"),
    [
        (labels("cat", "dog", None), ["cat", "dog"], "O"),
        (labels("cat", "dog", np.nan), ["cat", "dog"], "O"),
        (labels("cat", "dog", pd.NA), ["cat", "dog"], "O"),
        (np.array(labels("cat", "dog", " ")), ["cat", "dog"], "U"),
        (pd.Series(labels("NA", "None", None), dtype="string"), ["NA", "None"], "O"),
        (labels("10", "2", None), ["10", "2"], "O"),
        (labels("007", "7", None), ["007", "7"], "O"),
        (labels(3, 7, None), [3, 7], "i"),
        (np.array(labels(3, 7, np.nan)), [3.0, 7.0], "f"),
        (np.array(labels(3, 7, 3), dtype=np.uint8), [3, 7], "u"),
        (pd.Series(labels(3, 7, None), dtype="Int64"), [3, 7], "i"),
        (pd.Series(labels(3, 7, None), dtype="category"), [3, 7], "i"),
        (pl.Series(labels(3, 7, None)), [3, 7], "i"),
        (labels(False, True, None), [False, True], "b"),
    ],
)
def test_classes_and_predictions_keep_the_type_of_y(make, y, classes, kind):
    fitted = make().fit(X, y)
    predicted = fitted.predict([[0.5], [10.5]])
    assert fitted.classes_.tolist() == predicted.tolist() == classes
    assert fitted.classes_.dtype.kind == predicted.dtype.kind == kind
    assert fitted.predict_proba([[0.5], [10.5]]).argmax(axis=1).tolist() == [0, 1]
    assert fitted.score(X, y) == 1


@pytest.mark.parametrize("y", [labels(0, 1, -1), np.array(labels("a", "b", -1), dtype=object)])
def test_minus_one_is_unlabeled_when_asked(make, y):
    fitted = make(unlabeled=-1).fit(X, y)
    assert fitted.report_["rows"] == {"labeled": 20, "unlabeled": 4, "rejected": 0}
    assert len(fitted.classes_) == 2


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (labels(0, 1, -1), "pass unlabeled=-1"),
        (labels("ok", "NA", "fraud"), "pass unlabeled=NA"),
        (labels("ok", "fraud", "?"), r"y has '\?' beside"),
        (labels("ok", "fraud", "fruad"), "a slip for 'fraud'"),
        (labels("ok", "fraud", "Fraud"), "look alike"),
    ],
)
def test_a_label_that_may_be_no_class_stops_unless_it_is_listed(make, y, message):
    with pytest.raises(InputError, match=rf"{message}.*classes=\["):
        make().fit(X, y)
    assert make(classes=sorted(set(y))).fit(X, y).classes_.tolist() == sorted(set(y))


@pytest.mark.parametrize(
    ("y", "mark"),
    [(labels(-1, 1, -1), None), (labels(-1, 0, None), None), (labels(-1, 0, -1), np.nan)],
)
def test_no_stop_where_minus_one_is_plainly_a_class(make, y, mark):
    with warnings.catch_warnings(action="error"):
        assert make(unlabeled=mark).fit(X, y).predict([[0.5]]).tolist() == [-1]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([None] * 24, "no labeled row"),
        (labels("a", "a", None), "only one class, 'a'"),
        (labels("a", "b", -1), "pass it as unlabeled="),
        (labels("cat", "cat ", "dog"), "Trim the spaces"),
        (labels(0.5, 1.5, None), "continuous"),
        (np.zeros((24, 2)), "1d array"),
    ],
)
def test_labels_that_cannot_be_learnt_are_refused(make, y, message):
    with pytest.raises(InputError, match=message):
        make().fit(X, y)


def test_arrays_follow_classes_even_where_a_model_orders_them_otherwise(make):
    y, middle = labels("10", "2", None), X * 0 + np.tile([0.0, 1.0], 12)[:, None]
    missing_ten_is_dear = make(costs=[[0, 50], [1, 0]]).set_params(objective="cost")
    assert set(missing_ten_is_dear.fit(middle, y).predict(middle)) == {"10"}
    hits_of_ten = make().set_params(objective=lambda joint: joint[0, 0] + 0.01 * joint[1, 1])
    assert set(hits_of_ten.fit(middle, y).predict(middle)) == {"10"}
    shares = make(class_mix=[9, 1]).fit(middle, y).report_["class_mix"]
    assert shares == pytest.approx({"10": 0.9, "2": 0.1})


def test_rows_given_in_place_of_the_mark_are_refused():
    X, y = np.arange(20.0)[:, None], np.arange(20) % 2
    for rows in (X, pd.DataFrame(X), __file__):
        with pytest.raises(InputError, match="not the rows themselves"):
            CSSTClassifier(unlabeled=rows).fit(X, y)
