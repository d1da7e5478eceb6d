from sklearn.naive_bayes import GaussianNB
from sklearn.utils.estimator_checks import parametrize_with_checks

from everyclass import CSSTClassifier, GoalTuner


# No check is expected to fail. One of them wants `predict` to be the largest probability, which
# only the goal of accuracy promises.
@parametrize_with_checks(
    [CSSTClassifier("accuracy", estimator=GaussianNB()), GoalTuner(GaussianNB(), "accuracy")]
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)
