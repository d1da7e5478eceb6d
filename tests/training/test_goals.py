import blobs
import numpy as np
import pandas as pd
import pytest

import everyclass

pytestmark = pytest.mark.usefixtures("no_trade_off")

NATURAL = blobs.fresh((30_000, 6000, 1200))


def quick(data=None, **settings):
    return everyclass.fit(blobs.training() if data is None else data, learner="linear", **settings)


@pytest.mark.parametrize("settings", [{}, {"method": "csst"}], ids=["auto", "csst"])
def test_a_coverage_floor_is_reached_on_fresh_rows(settings):
    floor = {"objective": "mean-recall", "require": "coverage[rare]>=0.25"}
    model = everyclass.fit(blobs.training(), **floor, **settings)
    assert 0.24 <= model.evaluate(NATURAL)["per_class"]["rare"]["coverage"] <= 0.29
    assert model.report["requirements"][0]["n"] == 3000


@pytest.mark.parametrize(
    ("measure", "bounds"),
    [("recall", (0.6, 0.8, 0.95)), ("precision", (0.3, 0.5, 0.7)), ("coverage", (0.05, 0.1, 0.2))],
)
def test_a_tightened_floor_moves_its_figure(measure, bounds):
    objective = "mean-recall" if measure == "precision" else "accuracy"
    data, values = blobs.training(labeled=(1500, 300, 60)), []
    for bound in bounds:
        goal = {"objective": objective, "require": f"{measure}[rare]>={bound}", "assure": False}
        model = quick(data, **goal, method="csl")
        values.append(model.evaluate(NATURAL)["per_class"]["rare"][measure])
    assert values == sorted(values)
    assert values == pytest.approx(bounds, abs=0.1)


def test_the_order_of_a_cost_table_does_not_matter():
    costs = pd.DataFrame([[0, 1, 1], [1, 0, 1], [20, 20, 0]], blobs.CLASSES, blobs.CLASSES)
    shuffled = costs.iloc[[2, 0, 1], [1, 2, 0]]
    model, other = (quick(costs=table, method="csl") for table in (costs, shuffled))
    made = model.predict(NATURAL)
    assert (made == other.predict(NATURAL)).all()
    cheapest = (model.predict_proba(NATURAL) @ costs.to_numpy()).argmin(1)
    assert (made == np.array(blobs.CLASSES)[cheapest]).all()
    result = model.evaluate(NATURAL)
    assert result["objective"]["value"] < 0.8 * result["ordinary"]["objective"]["value"]


def test_a_users_function_trains_saves_and_predicts(tmp_path):
    def f2_of_rare(joint):
        return 5 * joint[2, 2] / (4 * joint[2].sum() + joint[:, 2].sum()) + 0.05 * joint.trace()

    model = quick(objective=f2_of_rare)
    result = model.evaluate(NATURAL)
    assert result["objective"]["value"] > result["ordinary"]["objective"]["value"] + 0.05
    model.save(tmp_path / "model")
    loaded = everyclass.load(tmp_path / "model")
    assert (loaded.predict(NATURAL) == model.predict(NATURAL)).all()
    assert loaded.evaluate(NATURAL)["objective"]["value"] is None


def two_sites(sizes, seed):
    """At the small site, sick rows lie much nearer to the healthy ones."""
    rng = np.random.default_rng(seed)
    cells = [
        ("large", "well", 0),
        ("large", "sick", 3),
        ("small", "well", -2),
        ("small", "sick", 0),
    ]
    frames = [
        pd.DataFrame({"site": site, "label": label, "x": rng.normal(centre, 1, size)})
        for (site, label, centre), size in zip(cells, sizes, strict=True)
    ]
    return pd.concat(frames, ignore_index=True).sample(frac=1, random_state=0)


@pytest.mark.parametrize("learner", ["linear", "network"])
def test_the_worst_subgroup_is_lifted(learner):
    model = everyclass.fit(
        two_sites((300, 600, 600, 50), 0),
        objective="min-subgroup-recall",
        subgroup="site",
        method="csl",
        learner=learner,
    )
    fresh = two_sites([2000] * 4, 1)
    result = model.evaluate(fresh)
    small = result["subgroups"]["small"]
    assert small["before"]["worst_recall"]["value"] < 0.65
    assert result["objective"]["value"] > 0.76
    with pytest.raises(everyclass.InputError, match="site"):
        model.predict(fresh[["x"]])


def test_the_papers_rule_trains_with_a_gain_per_subgroup():
    data, validation = two_sites((900, 300, 100, 60), 0), two_sites([400] * 4, 2)
    goal = {"objective": "min-subgroup-recall", "subgroup": "site"}
    model = everyclass.fit(data, val=validation, method="csl", steering="paper", **goal)
    assert len(model.report["training"]["history"]["network"][-1]["multipliers"]) == 4
    assert model.evaluate(two_sites([2000] * 4, 1))["objective"]["value"] > 0.78


def test_a_subgroup_that_the_goal_makes_worse_is_flagged():
    data = two_sites((900, 300, 100, 60), 0)
    model = quick(
        data, objective="accuracy", require="recall[sick]>=0.99", subgroup="site", ignore="site"
    )
    result = model.evaluate(two_sites([2000] * 4, 1))
    assert {name: entry["got_worse"] for name, entry in result["subgroups"].items()} == {
        "large": True,
        "small": False,
    }
    assert any("'large' got worse" in warning for warning in result["warnings"])


def test_the_class_mix_can_be_given():
    report = quick(class_mix="balanced", method="csl").report
    counts = np.array(report["confusion"])
    rates = counts / counts.sum(1, keepdims=True)
    assert report["per_class"]["rare"]["precision"] == pytest.approx(
        rates[2, 2] / rates[:, 2].sum()
    )
    assert report["per_class"]["rare"]["coverage"] == pytest.approx(rates[:, 2].mean())
    report = quick(class_mix={"common": 1, "mid": 1, "rare": 2}, method="csl").report
    assert report["class_mix"]["rare"] == pytest.approx(0.5)


def test_the_network_serves_goals_on_one_class():
    data = blobs.training()
    model = everyclass.fit(data, method="csst", objective="f1[rare]")
    assert model.evaluate(NATURAL)["objective"]["value"] > 0.5
    floor = {"objective": "recall[rare]", "require": "precision[rare]>=0.6"}
    rare = everyclass.fit(data, method="csl", **floor).evaluate(NATURAL)["per_class"]["rare"]
    assert rare["precision"] > 0.5 and rare["recall"] > 0.2


def test_a_users_function_may_have_a_kink():
    model = quick(objective=lambda joint: (joint.diagonal() / joint.sum(1)).min(), method="csl")
    assert model.evaluate(NATURAL)["objective"]["value"] > 0.75


def test_reading_flags_reach_the_mix_file(tmp_path):
    (tmp_path / "mix.csv").write_text("common;8.000\nmid;1.500\nrare;500\n")
    report = quick(class_mix=tmp_path / "mix.csv", decimal="comma", method="csl").report
    assert report["class_mix"]["rare"] == pytest.approx(0.05)


def test_keywords_may_be_none_but_not_misspelt():
    assert quick(require=None, tail=None, method="csl").report["requirements"] == []
    with pytest.raises(everyclass.InputError, match="objectve"):
        quick(objectve="accuracy")
    with pytest.raises(everyclass.InputError, match="--learner network"):
        quick(steps=10)


def test_a_subgroup_without_held_out_rows_is_named():
    data, validation = two_sites((300, 300, 100, 60), 0), two_sites((50, 50, 0, 0), 1)
    model = quick(data, val=validation, objective="min-subgroup-recall", subgroup="site")
    assert any("'sick' in 'small'" in warning for warning in model.report["warnings"])
