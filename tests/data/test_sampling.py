"""--group, --split-by-time and --sample-weight, from the folds to the intervals."""

import blobs
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, precision_score, recall_score
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import everyclass
from everyclass import CSSTClassifier, GoalScorer, GoalTuner, InputError, LabeledKFold
from everyclass.data.folds import NEVER_HELD, group_folds, time_folds
from everyclass.evaluate.intervals import efficiency_of_rows

pytestmark = pytest.mark.usefixtures("no_trade_off")


def visits(patients, seed, each=5):
    rng = np.random.default_rng(seed)
    is_sick = np.arange(patients) % 2
    own = rng.standard_normal((patients, 4)) + np.outer(is_sick, [0.5, 0, 0, 0])
    rows = own.repeat(each, axis=0) + 0.02 * rng.standard_normal((patients * each, 4))
    frame = pd.DataFrame(rows, columns=list("abcd"))
    frame["patient"] = [f"p{seed}-{number}" for number in range(patients) for _ in range(each)]
    return frame.assign(label=np.array(["well", "sick"])[is_sick.repeat(each)])


def months(numbers, seed, each=120):
    """The boundary turns by 15 degrees a month."""
    rng, month = np.random.default_rng(seed), np.repeat(numbers, each)
    a, b = rng.standard_normal((2, len(month)))
    is_sick = a * np.cos(np.radians(15 * month)) + b * np.sin(np.radians(15 * month)) > 0
    dates = pd.to_datetime({"year": 2024, "month": month, "day": 1}).dt.strftime("%d %b %Y")
    return pd.DataFrame({"a": a, "b": b, "day": dates, "label": np.where(is_sick, "sick", "well")})


def holds(record, name, truth):
    low, high = record["per_class"][name]["recall_interval"]
    return low <= truth["per_class"][name]["recall"] <= high


def test_visits_of_one_patient_count_as_one_case(tmp_path):
    model = everyclass.fit(visits(100, 0), group="patient", learner="forest")
    assert model.report["objective"]["interval"][1] < 0.7
    assert model.report["sampling"] == {"groups": 100, "weighted": False, "effective_rows": 100}
    assert holds(model.report, "sick", model.evaluate(visits(3000, 1, each=1)))
    assert "100 groups" in str(model.report)
    model.save(tmp_path / "model")
    loaded, new = everyclass.load(tmp_path / "model"), visits(40, 2)
    assert len(loaded.predict(new[list("abcd")])) == 200
    with pytest.raises(InputError, match=r"no column 'patient'.*--group none"):
        loaded.evaluate(new.drop(columns="patient"))
    grouped, plain = loaded.evaluate(new), loaded.evaluate(new.assign(patient=new.index))
    widths = [np.ptp(one["per_class"]["sick"]["recall_interval"]) for one in (grouped, plain)]
    assert widths[0] > 1.9 * widths[1]


@pytest.mark.parametrize("learner", ["linear", "forest"])
def test_a_split_by_time_reports_what_the_next_month_gets(learner):
    past, asked = months(range(1, 12), 0), {"learner": learner, "ignore": "day"}
    model = everyclass.fit(past, objective="accuracy", split_by_time="day", **asked)
    truth = model.evaluate(months([12], 1, each=4000))["accuracy"]["value"]
    low, high = model.report["accuracy"]["interval"]
    assert model.report["measured_on"] == "later rows" and low - 0.03 < truth < high
    assert (
        everyclass.fit(past, objective="accuracy", **asked).report["accuracy"]["interval"][0]
        > truth + 0.1
    )


def test_what_ships_has_seen_the_last_period():
    frame = blobs.training(labeled=(200, 200, 0), unlabeled=(0, 0, 0)).assign(time=range(400))
    last = frame.tail(30).assign(a=-9.0, label="mid")
    model = everyclass.fit(pd.concat([frame[:370], last]), split_by_time="time", learner="forest")
    assert set(model.predict(last)) == {"mid"}


def test_a_few_periods_that_agree_leave_room_for_the_next_to_differ():
    hits, periods = np.tile([True, True, True, False], 100), np.arange(400) // 100
    assert efficiency_of_rows(hits, np.ones(400), None, None) == pytest.approx(1)
    assert efficiency_of_rows(hits, np.ones(400), None, periods) == pytest.approx(1 / 2.25)


def test_weights_count_in_every_metric_as_scikit_learn_counts_them():
    frame = blobs.training(labeled=(200, 100, 60), unlabeled=(0, 0, 0)).assign(w=1.0)
    model = everyclass.fit(frame, sample_weight="w", learner="linear")
    new = blobs.fresh((300, 200, 100))
    predicted, weights = model.predict(new), np.random.default_rng(0).lognormal(size=600)
    result, pair = model.evaluate(new.assign(w=weights)), (new["label"], predicted)
    assert result["accuracy"]["value"] == pytest.approx(
        accuracy_score(*pair, sample_weight=weights)
    )
    for name, score in (("recall", recall_score), ("precision", precision_score)):
        ours = [entry[name] for entry in result["per_class"].values()]
        assert ours == pytest.approx(score(*pair, average=None, sample_weight=weights))
    assert np.sum(result["confusion"]) == 600 and result["sampling"]["effective_rows"] < 350


PIPELINE = make_pipeline(StandardScaler(), LogisticRegression())


def contested():
    """The rows that say `a` means 1 are fewer, and weigh more."""
    a = np.random.default_rng(0).standard_normal(400)
    is_heavy = np.arange(400) % 4 == 0
    return a[:, None], ((a > 0) == is_heavy).astype(int), np.where(is_heavy, 30.0, 1.0)


@pytest.mark.parametrize(
    "estimator",
    [
        CSSTClassifier("accuracy", estimator=one)
        for one in ("linear", "forest", "boosting", PIPELINE)
    ]
    + [GoalTuner(PIPELINE, "accuracy")],
)
def test_weights_count_in_training(estimator):
    X, y, weights = contested()
    grid = np.linspace(0.2, 1.5, 30)[:, None]
    assert estimator.fit(X, y, sample_weight=weights).predict(grid).mean() > 0.5
    assert estimator.fit(X, y).predict(grid).mean() < 0.5


def test_metadata_is_routed_to_the_estimator_the_folds_and_the_scorer():
    X, y, weights = contested()
    with config_context(enable_metadata_routing=True):
        tuner = GoalTuner(PIPELINE, "accuracy").set_fit_request(sample_weight=True, groups=True)
        params = {"sample_weight": weights, "groups": np.arange(400) // 8}
        found = cross_validate(
            tuner,
            X,
            y,
            cv=LabeledKFold(2),
            scoring=GoalScorer("accuracy"),
            params=params,
            return_estimator=True,
        )
    assert found["estimator"][0].report_["sampling"]["groups"] == 25
    assert found["test_score"].min() > 0.85


def test_all_three_combine_from_the_command(run, tmp_path):
    frame = visits(120, 0).assign(day=np.arange(600) // 5, w=lambda f: 1 + (f.a > 0))
    frame.loc[frame.day % 7 == 0, ["label", "w"]] = None
    frame.to_csv(tmp_path / "data.csv", index=False)
    flags = "--group patient --split-by-time day --sample-weight w --learner linear --out m".split()  # noqa: SIM905
    ended = run("fit", "data.csv", *flags, "--require", "recall[sick]>=0.5", "--strict")
    assert ended.returncode == 3 and "cannot tell" in ended.stdout
    assert "later rows" in ended.stdout and "groups and weighted" in ended.stdout
    assert run("evaluate", "m", "data.csv").returncode == 0


@pytest.mark.parametrize(
    ("change", "asked", "message"),
    [
        ({"w": -1.0}, {"sample_weight": "w"}, "row 1: column 'w' has '-1' where"),
        ({"w": None}, {"sample_weight": "w"}, "an empty cell"),
        ({"t": "soon"}, {"split_by_time": "t"}, "a date or a number"),
        ({"t": 3}, {"split_by_time": "t"}, "the same time"),
        ({"g": "x"}, {"group": "g"}, "one group"),
        ({}, {"group": "label"}, "--group and --label both"),
        ({}, {"group": "patent"}, "Did you mean 'patient'"),
        ({}, {"group": [1, 2]}, "2 values of group for the 50 rows"),
    ],
)
def test_bad_columns_are_named(change, asked, message):
    with pytest.raises(InputError, match=message):
        everyclass.fit(visits(10, 0).assign(**change), **asked)


@given(st.lists(st.tuples(*(st.integers(0, most) for most in (3, 12, 9))), min_size=2))
def test_folds_keep_groups_whole_and_every_class_in_training(rows):
    labels, groups, times = (np.unique(own, return_inverse=True)[1] for own in np.array(rows).T)
    dealt, in_time = group_folds(labels, groups, 5, 0), time_folds(labels, times * 1.0, groups)
    for folds, trains in ((dealt, np.not_equal), (in_time, np.less)):
        assert all(len(set(folds[groups == group])) == 1 for group in groups)
        for fold in set(folds) - {NEVER_HELD}:
            assert set(labels[trains(folds, fold)]) == set(labels)


def test_evaluate_needs_the_models_columns_or_the_word_that_rows_are_a_plain_sample(run, tmp_path):
    rows, new = visits(60, 0).assign(w=lambda f: 1 + (f.a > 0)), visits(40, 1)
    model = everyclass.fit(rows, group="patient", sample_weight="w", learner="linear")
    with pytest.raises(InputError, match=r"no column 'w'.*--sample-weight none"):
        model.evaluate(new)
    with pytest.raises(InputError, match="no column 'w'"):
        everyclass.fit(rows, sample_weight="w", test=new, learner="linear")
    assert model.evaluate(new, sample_weight="none")["sampling"]["groups"] == 40
    renamed = new.rename(columns={"patient": "who"})
    assert model.evaluate(renamed, group="who", sample_weight="none")["sampling"]["groups"] == 40
    model.save(tmp_path / "model")
    new.drop(columns="patient").to_csv(tmp_path / "new.csv", index=False)
    ended = run("evaluate", "model", "new.csv", "--sample-weight", "none")
    assert ended.returncode == 2 and "--group none" in ended.stderr
    ended = run("evaluate", "model", "new.csv", "--sample-weight", "none", "--group", "none")
    assert ended.returncode == 0 and "groups" not in ended.stdout


def test_an_audit_that_lost_its_column_stops(blob_model):
    new = blobs.fresh((200, 100, 50))
    audit = blob_model.audit(new.assign(label=None), 100)
    audit = audit.assign(label=new["label"].to_numpy()[audit.index])
    with pytest.raises(InputError, match=r"everyclass_audit.*--sample-weight none"):
        blob_model.evaluate(lost := audit.drop(columns="everyclass_audit"))
    assert blob_model.evaluate(lost, sample_weight="none")["rows"]["labeled"] == 100
