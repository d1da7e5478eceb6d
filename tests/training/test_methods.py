import blobs
import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

import everyclass

pytestmark = pytest.mark.usefixtures("no_trade_off")

FRESH = blobs.fresh()


def recalls(model):
    return np.array([entry["recall"] for entry in model.evaluate(FRESH)["per_class"].values()])


def test_defaults_come_near_the_best_worst_recall(blob_model):
    models = [blob_model] + [everyclass.fit(blobs.training(seed), seed=seed) for seed in (1, 2)]
    assert np.mean([recalls(model).min() for model in models]) >= 0.80


@pytest.mark.parametrize(
    ("method", "serves_the_rare_class", "uses_pool"),
    [
        ("erm", False, False),
        ("fixmatch", False, True),
        ("uda", False, True),
        ("la", True, False),
        ("csl", True, False),
        ("csst", True, True),
    ],
)
def test_each_method_is_a_setting_of_the_loop(method, serves_the_rare_class, uses_pool):
    model = everyclass.fit(blobs.training(), method=method, steps=150)
    reached = recalls(model)
    assert reached[0] > 0.7
    assert (reached[2] > 0.7) == serves_the_rare_class
    last = model.report["training"]["history"]["network"][-1]
    assert (sum(last["kept"]) > 0) == uses_pool
    assert (len(set(last["multipliers"])) == 3) == (method in ("csl", "csst"))


@pytest.mark.parametrize("learner", ["forest", "boosting", "linear", GaussianNB()], ids=str)
def test_refitted_learners_train_on_the_pool(learner):
    model = everyclass.fit(blobs.training(), method="csst", learner=learner)
    assert recalls(model).min() > 0.7
    ((name, history),) = model.report["training"]["history"].items()
    assert name.startswith("self-trained") and min(history[-1]["kept"]) > 20


@pytest.mark.parametrize("learner", ["linear", GaussianNB()], ids=str)
def test_a_refitted_learner_decides_as_its_method_says(learner):
    """One weighs classes alike and the other by their sizes, which must not show."""
    plain, balanced = (
        recalls(everyclass.fit(blobs.training(), method=method, learner=learner))
        for method in ("erm", "la")
    )
    assert plain[0] > 0.93 and plain[2] < 0.6
    assert balanced.min() > 0.7


def test_posthoc_trains_on_labels_alone_and_still_serves_the_goal():
    model = everyclass.fit(blobs.training(), method="posthoc")
    assert not model.report["training"]["history"]
    assert recalls(model).min() > 0.77


def test_the_papers_rule_steers_on_half_of_the_validation_rows_and_reports_on_the_rest():
    validation = blobs.fresh((500, 500, 500), seed=5)
    model = everyclass.fit(blobs.training(), method="csst", steering="paper", val=validation)
    assert [entry["n"] for entry in model.report["per_class"].values()] == [250] * 3
    assert recalls(model).min() > 0.8


def test_the_papers_rule_reaches_its_coverage_floors():
    model = everyclass.fit(
        blobs.training(),
        objective="mean-recall",
        require="coverage[rare]>=0.4",
        class_mix="balanced",
        method="csst",
        steering="paper",
        val=blobs.fresh((500, 500, 500), seed=5),
    )
    assert model.evaluate(FRESH)["per_class"]["rare"]["coverage"] > 0.375


def test_a_validation_file_without_the_rare_class():
    validation = blobs.fresh((200, 200, 0), seed=5)
    model = everyclass.fit(blobs.training(), method="csl", val=validation, steps=100)
    assert model.report["per_class"]["rare"]["recall"] is None
    history = model.report["training"]["history"]["network"]
    assert max(entry["multipliers"][2] for entry in history) <= 0.3334
    assert recalls(model)[2] > 0.5


@pytest.mark.parametrize("unlabeled", [(0, 0, 0), (200, 40, 10)])
def test_the_network_is_usable_or_stood_in_for_when_time_is_up(unlabeled):
    model = everyclass.fit(blobs.training(unlabeled=unlabeled), method="csst", time_limit=0.001)
    assert list(model.report["training"]["learners"]) == [
        "extra trees" if unlabeled[0] else "network"
    ]
    assert recalls(model).min() > 0.6


def test_a_time_limit_that_is_over_at_once_still_gives_a_usable_model():
    model = everyclass.fit(blobs.training(), time_limit=0.001)
    assert list(model.report["training"]["learners"]) == ["extra trees"]
    assert any("time limit" in warning for warning in model.report["warnings"])
    assert recalls(model).min() > 0.6


def test_classes_with_one_label_are_not_taken_for_a_collapse():
    rows = blobs.fresh((150, 0, 40))
    rows.loc[:1, "label"] = ["lone", "single"]
    report = everyclass.fit(rows, learner="linear").report
    assert report["mean_recall"]["value"] > 0.6
    assert not any("collapsed" in warning for warning in report["warnings"])
