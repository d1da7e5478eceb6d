import numpy as np
import pytest
from scipy.optimize import brentq

from everyclass.csst import theory
from everyclass.errors import InputError

TRUTH = np.array([0, 0, 0, 0, 1, 1])
PREDICTED = np.array([0, 0, 0, 1, 1, 0])
DENSE = np.array([[1, 2], [0, 4]])


def test_error_weighs_each_class_whatever_its_size():
    assert theory.weighted_error(np.diag([1, 4]), TRUTH, PREDICTED) == 1 / 4 + 4 / 2
    assert theory.weighted_error(DENSE, TRUTH, PREDICTED) == 1 / 4 + 2 * 3 / 4 + 4 / 2
    assert theory.weighted_error(np.eye(2), TRUTH, TRUTH) == 0


def test_inconsistency_and_disagreement_weigh_a_class_by_its_row_of_weights():
    changes = [True, False, False, False, True, True]
    assert theory.weighted_inconsistency(DENSE, TRUTH, changes) == 3 / 4 + 4
    pseudo_labels = np.array([1, 1, 0, 1, 1, 1])
    assert theory.weighted_disagreement(DENSE, TRUTH, PREDICTED, pseudo_labels) == 3 / 2 + 4 / 2


@pytest.mark.parametrize(("reach", "error"), [(1, 0.1757), (3, 0.3316)])
@pytest.mark.parametrize("dimension", [1, 100])
def test_example_8_the_errors_below_which_the_theorem_applies(reach, error, dimension):
    radius = reach / (2 * np.sqrt(dimension))
    limit = brentq(lambda mass: theory.gaussian_expansion(mass, radius, dimension) - 3, 0.01, 0.9)
    assert limit == pytest.approx(error, abs=1e-4)


def test_expansion_by_hand():
    assert theory.gaussian_expansion(0.5, 0.25, 4) == pytest.approx(2 * 0.841345)
    assert theory.gaussian_expansion(0.2, 0, 4) == pytest.approx(1)
    assert theory.gaussian_expansion(1, 1, 4) == 1


def test_the_bound_by_hand_and_only_where_its_condition_holds():
    assert theory.objective_weights(5) == (1.5, 2.5)
    assert theory.error_bound(5, 0.2, 0.02, 0.01) == pytest.approx(0.1 + 0.03 + 0.05)
    assert theory.error_bound(3, 0.2, 0.02, 0.01) is None


def test_what_cannot_be_computed_is_refused():
    with pytest.raises(InputError, match="Class 2 has weight but no row"):
        theory.weighted_error(np.eye(3), TRUTH, PREDICTED)
    with pytest.raises(InputError, match="weights from 0 up"):
        theory.weighted_error(-np.eye(2), TRUTH, PREDICTED)
    with pytest.raises(InputError, match="mass 0"):
        theory.gaussian_expansion(0, 1, 1)
    with pytest.raises(InputError, match="above 1"):
        theory.objective_weights(1)
