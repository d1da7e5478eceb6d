import pickle

import blobs
import numpy as np
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_resampling_pipeline
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import everyclass
from everyclass import CSSTClassifier, GoalScorer, GoalTuner, InputError, LabeledKFold

TRAIN, TEST = blobs.training(unlabeled=(484, 97, 19)), blobs.fresh((1000, 1000, 1000))
X, Y, NEW = TRAIN[["a", "b"]], TRAIN["label"], TEST[["a", "b"]]


def test_a_pipeline_self_trains_the_given_estimator():
    pipeline = make_pipeline(StandardScaler(), CSSTClassifier(estimator=LogisticRegression()))
    pipeline.fit(X, Y)
    assert "self-trained LogisticRegression" in pipeline[-1].report_["training"]["learners"]
    assert GoalScorer()(pipeline, NEW, TEST["label"]) > 0.75


def test_built_in_learners_answer_as_fit_does_and_survive_pickling_and_saving(tmp_path):
    rows = TRAIN.dropna().assign(shop=lambda rows: np.where(rows["b"] > 1, "north", None))
    new = NEW.assign(shop="north")
    fitted = CSSTClassifier(estimator="forest", random_state=3)
    fitted.fit(rows.drop(columns="label"), rows["label"])
    expected = everyclass.fit(rows, learner="forest", seed=3).predict(new).tolist()
    fitted.model_.save(tmp_path / "model")
    assert fitted.predict(new).tolist() == expected
    assert pickle.loads(pickle.dumps(fitted)).predict(new).tolist() == expected
    assert everyclass.load(tmp_path / "model").predict(new).tolist() == expected


def test_a_frames_columns_go_by_name():
    fitted = CSSTClassifier("mean-recall", estimator=GaussianNB()).fit(X, Y)
    assert fitted.feature_names_in_.tolist() == ["a", "b"]
    assert (fitted.predict(TEST[["b", "label", "a"]]) == fitted.predict(NEW)).all()
    with pytest.raises(InputError, match="lacks the column 'b'"):
        fitted.predict(TEST[["a"]])


def test_grid_search_chooses_by_the_goal():
    search = GridSearchCV(
        CSSTClassifier(estimator=GaussianNB()),
        {"objective": ["accuracy", "mean-recall"]},
        scoring=GoalScorer("min-recall"),
        cv=LabeledKFold(2),
        error_score="raise",
    )
    assert search.fit(X, Y).best_params_ == {"objective": "mean-recall"}


def test_a_subgroup_may_be_given_by_position():
    rows = TRAIN.dropna()
    inputs = np.column_stack([rows["a"], rows["b"], np.arange(len(rows)) % 2])
    fitted = CSSTClassifier("min-subgroup-recall", subgroup=2, estimator=GaussianNB())
    assert list(fitted.fit(inputs, rows["label"]).report_["subgroups"]) == ["0", "1"]
    assert GoalScorer("min-subgroup-recall", subgroup=2)(fitted, inputs, rows["label"]) > 0.6


def test_a_requirement_that_is_not_met_warns():
    noise = np.random.default_rng(0).normal(size=(200, 2))
    hopeless = CSSTClassifier(require="recall[*]>=0.9", estimator=GaussianNB())
    with pytest.warns(UserWarning, match=r"Not met on held-out rows: recall\["):
        hopeless.fit(noise, np.arange(200) % 2)


@pytest.mark.parametrize(
    ("options", "inputs", "message"),
    [
        ({"estimator": LinearSVC()}, X, "no predict_proba"),
        ({"require": "recall[rrae]>=0.9"}, X, "Did you mean 'rare'"),
        ({"subgroup": 5}, X, "no column 5"),
        ({}, sparse.csr_array((len(X), 10**6)), "TruncatedSVD"),
    ],
)
def test_bad_input_is_refused(options, inputs, message):
    with pytest.raises(InputError, match=message):
        CSSTClassifier(**options).fit(inputs, Y)


def test_a_list_of_strings_is_one_column():
    fitted = CSSTClassifier("accuracy", estimator=GaussianNB())
    fitted.fit(["north", "south"] * 10, [3, 7] * 10)
    assert fitted.predict(np.array(["south", "north"])).tolist() == [7, 3]


@pytest.mark.parametrize("kind", [CSSTClassifier, GoalTuner])
def test_a_pipeline_with_smote_works_or_says_which_class_is_too_small(kind):
    weights = 1 + np.arange(len(X)) % 2
    resampling = make_resampling_pipeline(SMOTE(k_neighbors=3), LogisticRegression())
    fitted = kind(estimator=resampling).fit(X, Y, sample_weight=weights)
    assert GoalScorer("min-recall")(fitted, NEW, TEST["label"]) > 0.6
    with pytest.raises(InputError, match=r"the rarest class has \d+: Expected n_neighbors"):
        kind(estimator=resampling.set_params(smote__k_neighbors=20)).fit(X, Y)


@pytest.mark.parametrize("kind", [CSSTClassifier, GoalTuner])
@pytest.mark.parametrize("weight", [1e-300, 1e300, -1, np.nan])
def test_weights_that_floats_cannot_work_with_are_refused(kind, weight):
    with pytest.raises(InputError, match="from 1e-30 to 1e30"):
        kind(estimator=GaussianNB()).fit(X, Y, sample_weight=np.where(Y == "rare", weight, 1))
