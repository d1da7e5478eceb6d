"""What `met` assumes, checked in `fit` and `inspect`."""

import json

import blobs
import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier

import everyclass
from everyclass.data.checks import check_unfitted
from everyclass.data.training import TrainingData
from everyclass.goals.prior import estimate_mix
from everyclass.report.withholding import withhold
from everyclass.settings import DataSettings

pytestmark = pytest.mark.usefixtures("no_trade_off")

QUICK = {"learner": "linear", "method": "la"}
BY_HEART = {"learner": KNeighborsClassifier(3), "method": "la"}


def people(n, seed, sick=0.3, gap=2.0):
    rng = np.random.default_rng(seed)
    is_sick = rng.random(n) < sick
    frame = pd.DataFrame(rng.standard_normal((n, 4)), columns=["marker", "b", "c", "d"])
    return frame.assign(
        marker=frame.marker + gap * is_sick, label=np.where(is_sick, "sick", "well")
    )


def visits(seed, patients=100, noise=0.05):
    rows = people(patients, seed, 0.5, 0.5).assign(
        patient=[f"p{seed}-{n}" for n in range(patients)]
    )
    rows = rows.loc[rows.index.repeat(5)].reset_index(drop=True)
    rows.iloc[:, :4] += noise * np.random.default_rng(seed).standard_normal((len(rows), 4))
    return rows


def pooled(labeled, pool):
    return pd.concat([labeled, pool.assign(label=None)], ignore_index=True)


def found_in(data, **said):
    source = TrainingData(data, DataSettings(**said))
    findings = check_unfitted(*source.read(source.guessed()))
    return [(one["kind"], *one["columns"]) for one in findings]


def verdict(data, rule, **asked):
    return everyclass.fit(data, require=rule, **(QUICK | asked)).report["requirements"][0]


@pytest.mark.parametrize("pool", [0, 400, 6000])
def test_visits_withhold_met_and_name_the_column(pool):
    """Among 6,000 other patients the column is read as a row id."""
    others = people(pool, 1, 0.5, 0.5).assign(patient=[f"q{n}" for n in range(pool)])
    record = everyclass.fit(
        pooled(visits(0), others), require="recall[sick]>=0.6", **BY_HEART
    ).report
    entry = record["requirements"][0]
    assert entry["interval"][0] > 0.6 and entry["verdict"] == "cannot tell"
    assert "--group patient" in entry["reason"] and entry["to_settle"]["labels"] is None
    assert not record["pool"]["foreign"] and json.dumps(record["checks"], allow_nan=False)


def test_repeated_cases_are_found_however_they_show():
    rows = visits(0)
    assert found_in(rows.drop(columns="patient")) == [("near copies",)]
    assert found_in(rows.assign(patient=rows.index // 5 * 7)) == [("group", "patient")]
    assert found_in(visits(0, noise=2.0)) == [("group", "patient")]  # by their labels alone
    assert found_in(rows, group="patient") == []
    vectors = np.random.default_rng(0).standard_normal((100, 200)).repeat(5, axis=0)
    vectors += 0.3 * np.random.default_rng(1).standard_normal(vectors.shape)
    assert found_in(vectors, label=rows["label"]) == [("near copies",)]


def test_a_category_that_new_rows_repeat_is_no_group():
    rows = people(2000, 0).assign(shop=np.random.default_rng(1).integers(60, size=2000))
    rows = rows.assign(shop="s" + rows.shop.astype(str), label=np.where(rows.shop % 2, "x", "y"))
    assert found_in(pooled(rows[:500], rows[500:])) == []


@pytest.mark.parametrize("columns", [["marker", "b"], ["marker", "b", "c", "d"]])
def test_thirty_rows_fifteen_times_are_thirty_cases(columns):
    rows = pd.concat([people(30, 0, 0.5)] * 15)[[*columns, "label"]]
    record = everyclass.fit(rows, **QUICK).report
    assert record["sampling"]["effective_rows"] == 30
    assert np.ptp(record["per_class"]["sick"]["recall_interval"]) > 0.3


def test_copies_that_the_pool_has_too_count_in_full():
    rows = people(30, 0, 0.5).sample(900, replace=True, random_state=0)
    assert found_in(pooled(rows[:450], rows[450:])) == []


@pytest.mark.parametrize("way", ["evaluate", "tune", "test", "val"])
@pytest.mark.parametrize("kind", ["rows", "groups", "picked", "clean"])
def test_rows_that_cannot_measure_get_no_met_by_any_way(way, kind, tmp_path):
    rows, goal = visits(0, noise=1.0), {"require": ["accuracy>=0.3"], **QUICK}
    goal |= {"group": "patient"} if kind == "groups" else {"ignore": ["patient"]}
    others = {"rows": rows, "groups": rows.assign(marker=rows.marker + 0.01)}.get(
        kind, visits(1, noise=1.0)
    )
    model = everyclass.fit(rows, **goal)
    if kind == "picked":
        sheet, for_ = tmp_path / "next.csv", "person" if way == "tune" else None
        picked = model.suggest(others.assign(label=None), 200, out=sheet, for_=for_)
        others = pd.read_csv(sheet).assign(label=others.label[picked].to_numpy())
    model.save(tmp_path / "model")
    model = everyclass.load(tmp_path / "model")
    (entry,) = {
        "evaluate": lambda: model.evaluate(others),
        "tune": lambda: model.tune(val=others).report,
        "test": lambda: everyclass.fit(rows, test=others, **goal).report["test"],
        "val": lambda: everyclass.fit(rows, val=others, **goal).report,
    }[way]()["requirements"]
    assert (entry["verdict"], "reason" in entry) == (
        ("met", False) if kind == "clean" else ("cannot tell", True)
    )


def test_a_finding_on_validation_rows_goes_with_them():
    rows = people(300, 0)
    leaky = everyclass.fit(rows, require=["accuracy>=0.6"], **QUICK).tune(val=rows)
    assert "also in the training data" in leaky.report["requirements"][0]["reason"]
    again = leaky.tune(val=people(300, 1)).report
    assert again["requirements"][0]["verdict"] == "met" and "also in" not in str(again["warnings"])
    assert "--val VAL" in str(leaky.tune(val=people(300, 1), objective="accuracy").report)


def test_new_rows_that_equal_training_rows_by_chance_measure():
    rows, new = (people(400, seed).round(0) for seed in (0, 1))
    result = everyclass.fit(rows, require=["accuracy>=0.7"], **QUICK).evaluate(new)
    assert len(new.merge(rows.drop_duplicates())) > 80
    assert result["requirements"][0]["verdict"] == "met" and not result["warnings"]


def test_groups_in_both_training_and_validation_withhold_met():
    rows, asked = visits(0), BY_HEART | {"group": "patient"}
    entry = verdict(rows[rows.index % 5 > 0], "recall[sick]>=0.6", val=rows[::5], **asked)
    assert entry["verdict"] == "cannot tell" and "share their 'patient'" in entry["reason"]


@pytest.mark.parametrize(("by", "rule"), [(-1, "recall[sick]>=0.65"), (1, "precision[sick]>=0.55")])
def test_a_shifted_column_withholds_met_and_is_named(by, rule):
    pool = people(2000, 1)
    entry = verdict(pooled(people(1000, 0), pool.assign(marker=pool.marker + by)), rule)
    assert entry["verdict"] == "cannot tell" and "column 'marker'" in entry["reason"]


@pytest.mark.parametrize("seed", range(6))
def test_the_main_column_is_never_taken_for_an_idle_one(seed):
    pool = people(2000, seed + 100)
    data = pooled(people(1000, seed), pool.assign(marker=pool.marker + 1))
    assert everyclass.fit(data, **QUICK).report["checks"][0]["stray"] > 0.05


def test_a_shift_is_found_under_cover_of_another_class_mix():
    def findings(by):
        pairs = ((people(400, seed), people(1000, seed + 100, 0.7)) for seed in range(20))
        return sum(bool(found_in(pooled(own, pool.assign(b=pool.b + by)))) for own, pool in pairs)

    assert findings(0) <= 1 and findings(0.35) >= 19


def test_a_shift_that_the_model_ignores_is_told_and_withholds_nothing():
    pool = people(2000, 1)
    data = pooled(people(1000, 0), pool.assign(d=pool.d + 1))
    record = everyclass.fit(data, require="recall[sick]>=0.7", **QUICK).report
    assert record["requirements"][0]["verdict"] == "met"
    assert any("column 'd'" in warning for warning in record["warnings"])


def test_only_easy_rows_withhold_met_also_after_retuning():
    rows = people(700, 0)
    easy = rows[np.where(rows.label == "sick", rows.marker > 1.3, rows.marker < 0.7)]
    model = everyclass.fit(pooled(easy, people(2000, 1)), **QUICK)
    entry = model.tune(require="recall[sick]>=0.9").report["requirements"][0]
    assert entry["verdict"] == "cannot tell" and "no random sample" in entry["reason"]


def test_a_class_with_no_label_withholds_precision():
    other = people(330, 2, 1.0).assign(marker=lambda f: f.marker + 1, b=lambda f: f.b + 4)
    data = pooled(people(1000, 0), pd.concat([people(2000, 1), other]))
    entry = verdict(data, "precision[sick]>=0.55")
    assert entry["verdict"] == "cannot tell" and "class with no label" in entry["reason"]


def test_classes_of_one_label_tell_of_others_with_none_and_leave_recall_alone():
    rows = people(1200, 0)
    rows.loc[:9, "label"] = list("klmnopqrst")
    record = everyclass.fit(
        pooled(rows[:200], rows[200:]), require="recall[well]>=0.02", **QUICK
    ).report
    assert [(one["kind"], one["stray"]) for one in record["checks"]] == [("unseen classes", 0.05)]
    assert record["requirements"][0]["verdict"] == "met"


@pytest.mark.parametrize("seed", range(4))
def test_another_class_mix_is_clean(seed):
    data = pooled(people(300, seed), people(3000, seed + 10, sick=(0.3, 0.03, 0.7, 0.1)[seed]))
    assert everyclass.fit(data, **QUICK).report["checks"] == []


def test_the_time_differs_by_design():
    data = pooled(people(400, 0), people(800, 1)).assign(day=np.arange(1200) // 10)
    assert ("shift", "day") in found_in(data) or ("group", "day") in found_in(data)
    record = everyclass.fit(data, split_by_time="day", **QUICK).report
    assert record["checks"] == [] and not record["pool"]["foreign"]


def test_few_labels_in_many_dimensions_do_not_make_the_pool_foreign():
    vectors = np.random.default_rng(0).standard_t(3, (1025, 1500))
    labels = [*"ababa" * 5, *[None] * 1000]
    record = everyclass.fit(vectors, labels, **QUICK).report
    assert record["pool"]["foreign"] == 0 and record["checks"] == []


def test_a_small_pool_leaves_the_class_mix_open():
    labels = np.repeat([0, 1], [700, 300])
    held, widths = np.eye(2)[labels], []
    for size in (60, 6000):
        pool = np.eye(2)[np.repeat([0, 1], [size * 7 // 10, size * 3 // 10])]
        mix = estimate_mix((9 * held, 9 * pool), (held, pool), labels, np.array([700, 300]))
        widths.append(mix.errors[1])
    assert widths[0] == pytest.approx(np.sqrt(0.21 / 60), rel=0.05) and widths[1] < 0.015


def test_the_class_mix_reaches_what_a_small_pool_shows():
    labels, size = np.repeat([0, 1], [700, 300]), np.array([700, 300])
    held, pool = np.eye(2)[labels], np.eye(2)[np.repeat([0, 1], [48, 12])]
    mix = estimate_mix((9 * held, 9 * pool), (held, pool), labels, size)
    assert mix.shares[1] - 1.96 * mix.errors[1] < 0.12  # 12 of 60 allow that


def test_what_only_labeled_rows_have_is_left_out_and_named():
    rows = people(200, 0)
    notes = [f"the reviewer found this row {name} on day {n}" for n, name in enumerate(rows.label)]
    rows = rows.assign(treated=rows.label == "sick", notes=notes)
    model = everyclass.fit(pooled(rows, people(300, 1)), encoder="tfidf", **QUICK)
    assert any("Left out 'treated', 'notes': empty in every" in w for w in model.report["warnings"])
    assert model.evaluate(people(500, 2))["accuracy"]["value"] > 0.75


def test_label_studios_own_columns_are_left_out():
    rows = blobs.fresh((40, 40, 40))
    rows = rows.assign(annotator=rows.index % 3, annotation_id=rows.index**2, lead_time=rows.a**2)
    source = TrainingData(rows, DataSettings())
    assert [column.name for column in source.read(source.guessed())[0].columns] == ["a", "b"]


def test_inspect_checks_without_a_model(run, tmp_path):
    visits(0).to_csv(tmp_path / "visits.csv", index=False)
    ended = run("inspect", "visits.csv", "--json")
    assert ended.returncode == 0 and "--group patient" in ended.stderr
    assert json.loads(ended.stdout)["checks"][0]["columns"] == ["patient"]


def test_a_finding_that_cannot_move_a_figure_leaves_met_on_the_very_bound():
    entry = {"rule": "recall[a]>=0.1", "verdict": "met", "value": 0.7, "interval": [0.1, 0.9]}
    finding = {"cause": "", "remedy": "", "stray": 0.1, "of_no_class": True}
    record = {"classes": ["a"], "class_mix": {"a": 1.0}, "checks": [finding]}
    withhold(record | {"requirements": [entry]})
    assert entry["verdict"] == "met"
