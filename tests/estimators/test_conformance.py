import pytest
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.estimator_checks import parametrize_with_checks

from everyclass import CSSTClassifier, GoalTuner

pytestmark = pytest.mark.usefixtures("no_trade_off")

REPEATED = "A row given twice is two rows to the folds and the intervals, and a weight of 2 is not."
EXPECTED_TO_FAIL = {
    f"check_sample_weight_equivalence_on_{kind}_data": REPEATED for kind in ("dense", "sparse")
}


# One check wants `predict` to be the largest probability, which only the goal of accuracy promises.
@parametrize_with_checks(
    [CSSTClassifier("accuracy", estimator=GaussianNB()), GoalTuner(GaussianNB(), "accuracy")],
    expected_failed_checks=lambda estimator: EXPECTED_TO_FAIL,
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)
