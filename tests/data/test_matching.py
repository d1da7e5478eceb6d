"""What a user says of a column, and how the columns of new rows are found."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from reading import read_training
from sklearn.linear_model import LogisticRegression

import everyclass
from everyclass.data.scoring import read_batches

RNG = np.random.default_rng(0)
Y = np.arange(40) % 2
X = RNG.normal(size=(40, 2)) + np.outer(Y, [4, 0])


@pytest.mark.parametrize("names", [[2021, 2022], [0, 1], [1, 0], [1, 2]])
def test_integer_names_are_names(names):
    frame = pd.DataFrame(X, columns=names)
    for data, label in ((frame, Y), (frame.assign(label=Y), "label")):
        plan, rows = read_training(data, label=label, unlabeled=frame[names[::-1]])
        assert_array_equal(rows.inputs[40:], rows.inputs[:40])
        (batch,) = read_batches(frame[names[::-1]], plan)
        assert_array_equal(batch.rows.inputs, rows.inputs[:40])
    tuner = everyclass.GoalTuner(LogisticRegression()).fit(frame, Y)
    assert_array_equal(tuner.predict_proba(frame[names[::-1]]), tuner.predict_proba(frame))


def test_after_an_array_they_go_by_position_with_a_warning():
    plan, rows = read_training(X, label=Y)
    (batch,) = read_batches(pd.DataFrame(X, columns=[1, 0]), plan)
    assert_array_equal(batch.rows.inputs, rows.inputs)
    assert "matched by position" in batch.rows.warnings[0]
    assert not next(read_batches(pd.DataFrame(X), plan)).rows.warnings


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_one_row_may_come_alone(blob_model, kind):
    answer = blob_model.predict_proba(kind({"b": 2, "a": 1}))
    assert_array_equal(answer, blob_model.predict_proba(pd.DataFrame({"a": [1], "b": [2]})))


def test_codes_that_look_like_numbers_are_learned_as_categories():
    class_of = RNG.integers(3, size=100)

    def shops(count):
        shop = RNG.integers(100, size=count)
        return pd.DataFrame({"shop": 1000 + shop, "label": class_of[shop]})

    model = everyclass.fit(shops(600), category="shop", learner="linear")
    assert model.evaluate(shops(2000))["accuracy"]["value"] > 0.97


@pytest.mark.parametrize(
    "cells", [np.arange(40), [f"2024-01-{1 + day % 28:02}" for day in range(40)]]
)
def test_the_users_word_beats_every_guess(cells):
    plan, _ = read_training(pd.DataFrame({"id": cells, "label": Y}), category="ID")
    assert plan.categories == (len(set(cells)),)


@pytest.mark.parametrize(
    ("said", "message"),
    [
        ({"category": "shpo"}, "Did you mean 'shop'"),
        ({"category": "shop", "ignore": "shop"}, "another"),
    ],
)
def test_a_wrong_category_is_refused(said, message):
    with pytest.raises(everyclass.InputError, match=message):
        read_training(pd.DataFrame({"shop": Y, "x": X[:, 0], "label": Y}), **said)
