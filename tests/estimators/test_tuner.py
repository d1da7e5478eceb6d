import blobs
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import precision_score
from sklearn.model_selection import StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

import everyclass
from everyclass import GoalScorer, GoalTuner, InputError

pytestmark = pytest.mark.usefixtures("no_trade_off")

TRAIN, TEST = blobs.training(), blobs.fresh()
X, Y = TRAIN[["a", "b"]], TRAIN["label"]
OTHER = blobs.fresh((300, 60, 12), seed=5)


class Column:
    """Another tool's model: the probability of the second class is the first column."""

    def predict_proba(self, X):
        return np.column_stack([1 - X[:, 0], X[:, 0]])


def worst_recall(tuner):
    return GoalScorer()(tuner, TEST[["a", "b"]], TEST["label"])


@pytest.mark.parametrize(("floor", "precision"), [(1, 0.75), (0.66, 1)])
@pytest.mark.filterwarnings("ignore:Not met on held-out rows")
def test_best_precision_under_a_recall_floor(floor, precision):
    scores, truth = np.linspace(0.9, 0.4, 6)[:, None], [1, 1, 0, 1, 0, 0]
    for fitted in Column(), LogisticRegression().fit(scores, truth):
        tuner = GoalTuner(fitted, "precision[1]", require=f"recall[1]>={floor}", exact=True)
        tuner.fit(scores, truth)
        assert precision_score(truth, tuner.predict(scores)) == precision


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearSVC()])
def test_an_unfitted_classifier_comes_near_the_best_worst_recall(estimator):
    tuner = GoalTuner(estimator).fit(X, Y)
    assert not hasattr(estimator, "coef_")
    assert worst_recall(tuner.estimator_) < 0.6 < 0.78 < worst_recall(tuner)
    assert tuner.predict_proba(X[Y.isna()])[:, 2].mean() == pytest.approx(0.032, abs=0.02)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_fitted_classifier_is_left_as_it_is(class_weight):
    fitted = LogisticRegression(class_weight=class_weight).fit(OTHER[["a", "b"]], OTHER["label"])
    weights = fitted.coef_.copy()
    for tuner in GoalTuner(fitted), clone(GoalTuner(FrozenEstimator(fitted))):
        assert worst_recall(tuner.fit(X, Y)) > 0.78
        assert (tuner.estimator_.coef_ == weights).all()
    assert tuner.predict_proba(X[Y.isna()])[:, 2].mean() == pytest.approx(0.032, abs=0.02)


def test_a_stored_model_can_be_tuned_to_another_goal():
    model = everyclass.fit(OTHER, objective="accuracy", learner=GaussianNB())
    assert worst_recall(GoalTuner(model).fit(X, Y)) > worst_recall(model) + 0.2


def test_unlabeled_rows_give_the_mix():
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1, 0, 1], [300, 300, 4950, 50])
    inputs = rng.normal(2.563 * truth)[:, None]  # both recalls are 0.9 at best
    report = GoalTuner(GaussianNB()).fit(inputs, [*truth[:600], *[None] * 5000]).report_
    assert report["class_mix"]["1"] == pytest.approx(0.01, abs=0.005)
    assert report["per_class"]["1"]["precision"] == pytest.approx(0.083, abs=0.035)


def test_a_learner_that_knows_its_rows_by_heart_is_reported_at_chance():
    noise = np.random.default_rng(0).normal(size=(300, 10))
    tuner = GoalTuner(KNeighborsClassifier(1), "mean-recall", cv=StratifiedKFold(3))
    assert tuner.fit(noise, np.arange(300) % 3).report_["objective"]["value"] < 0.42


def test_each_subgroup_gets_its_own_rule():
    truth, group = np.tile([0, 1], 300), np.repeat([0, 1], 300)
    inputs = np.column_stack([0.1 + 0.2 * truth + 0.5 * group, group])
    tuner = GoalTuner(Column(), "min-subgroup-recall", subgroup=1).fit(inputs, truth)
    assert (tuner.predict(inputs) == truth).all()


def test_a_class_with_one_row_or_none_is_kept_and_not_measured():
    rows = blobs.fresh((40, 20, 1))
    unfitted = GoalTuner(GaussianNB()).fit(rows[["a", "b"]], rows["label"])
    fitted = GaussianNB().fit(OTHER[["a", "b"]], OTHER["label"])
    lacking = GoalTuner(fitted).fit(X, Y.where(Y != "rare"))
    for tuner in unfitted, lacking:
        assert tuner.classes_.tolist() == list(blobs.CLASSES)
        assert tuner.report_["per_class"]["rare"]["recall"] is None
    assert lacking.predict(X[:1].assign(a=0.0, b=4.0)).tolist() == ["rare"]


@pytest.mark.parametrize(
    ("tuner", "message"),
    [
        (GoalTuner(LinearRegression()), "neither predict_proba nor decision_function"),
        (GoalTuner(GaussianNB().fit(X[:4], ["common", "mid"] * 2)), "y has 'rare'"),
        (GoalTuner(GaussianNB(), require="coverage[*]>=0.4"), "past 1"),
        (GoalTuner(GaussianNB(), subgroup="shop"), "no column 'shop'"),
        (GoalTuner(GaussianNB(), cv=1), "number of folds"),
    ],
)
def test_bad_input_is_refused(tuner, message):
    with pytest.raises(InputError, match=message):
        tuner.fit(X, Y)


def test_scores_that_are_no_probabilities_are_refused():
    with pytest.raises(InputError, match="finite probability"):
        GoalTuner(Column()).fit(np.array([[0.1], [np.nan]]), [0, 1])


def test_an_abstaining_tuner_answers_none_and_is_scored_on_its_answers():
    rows, new = blobs.fresh((300, 300, 300), seed=1), blobs.fresh((1000, 1000, 1000))
    X, y = new[["a", "b"]], new["label"].map(blobs.CLASSES.index)
    goal = {"objective": "answered", "require": "accuracy>=0.93"}
    tuner = GoalTuner(LogisticRegression(), assure=True, **goal)
    answers = tuner.fit(rows[["a", "b"]], rows["label"].map(blobs.CLASSES.index)).predict(X)
    is_answered = np.not_equal(answers, None)
    assert set(answers) == {0, 1, 2, None} and (answers == y)[is_answered].mean() >= 0.93
    assert tuner.report_["requirements"][0]["verdict"] == "met"
    assert everyclass.GoalScorer(**goal)(tuner, X, y) == pytest.approx(is_answered.mean())
    assert tuner.score(X, y) == pytest.approx((answers == y).mean())
