import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapes
import torch
from PIL import Image
from test_manual import follow

import everyclass
from everyclass import InputError

STORED = Path(__file__).parents[1] / "stored"


def patients(n, seed, sick=0.04):
    rng = np.random.default_rng(seed)
    is_sick, height = rng.random(n) < sick, rng.normal(170, 9, n)
    columns = {
        "age": rng.uniform(20, 80, n),
        "marker": rng.normal(3 * is_sick),
        "height": height,
        "reach": height + rng.normal(0, 1.5, n),
        "<b>city": rng.choice(["Oslo", "Rome", "Lima"], n),
        "day": pd.Timestamp(2020 + seed, 1, 1) + pd.to_timedelta(rng.integers(300, size=n), "D"),
    }
    return pd.DataFrame(columns | {"label": np.where(is_sick, "sick", "well")})


@pytest.fixture(scope="module", params=[2000, 0], ids=["with a pool", "on labels alone"])
def model(request):
    data = pd.concat([patients(1500, 0), patients(request.param, 100).assign(label=None)])
    data["day"] = patients(len(data), 0)["day"].to_numpy()
    return everyclass.fit(data, require="recall[sick]>=0.7", learner="linear")


@pytest.mark.parametrize("rows", [1, 20, 1000, 50_000])
def test_clean_rows_of_a_later_year_raise_no_alarm(model, rows, caplog):
    new = patients(rows, 1)
    assert model.monitor(new)["alarms"] == []
    model.predict(new)
    assert not caplog.text


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda f: f.assign(age=12 * f.age), "'age' lies far above"),
        (lambda f: f.assign(age=f.age[::2]), "'age' is empty in 50.0%"),
        (lambda f: f.assign(age=(f.age + 80) / 2), "'age' has drifted"),
        (lambda f: f.replace("Rome", "Roma"), "'<b>city' has new categories"),
        (lambda f: f.assign(reach=f.reach[::-1].to_numpy()), "unlike any"),
        (lambda f: patients(len(f), 2, sick=0.12), "Class 'sick' is now about 1"),
    ],
)
def test_an_alarm_names_its_cause(model, change, said):
    alarms = model.monitor(change(patients(2000, 1)))["alarms"]
    assert said in alarms[0] and not any("'marker'" in alarm for alarm in alarms)


def test_a_change_of_class_mix_blames_no_column(model):
    alarms = model.monitor(patients(2000, 1, sick=0.4))["alarms"]
    assert alarms and all(alarm.startswith("Class ") for alarm in alarms)
    assert "A column that changed" not in alarms[0]
    higher = patients(2000, 1).assign(marker=lambda f: f.marker + 1)
    assert "'marker' has drifted" in model.monitor(higher)["alarms"][0]


def test_another_unit_is_named_and_no_bin_lies_below_zero(model):
    record = model.monitor(patients(500, 1).assign(age=lambda f: f.age / 400))
    assert "'age' has values about 400 times as small" in record["alarms"][0]
    assert not any("-" in one["bin"] for one in record["columns"][0]["bins"])


def test_postcodes_that_are_emptied_and_a_gain_that_is_zeroed():
    def rows(n, seed):
        rng = np.random.default_rng(seed)
        codes = [f"P{code}" for code in rng.integers(3000, size=n)]
        gains = rng.lognormal(8, 1, n) * (rng.random(n) < 0.08)
        return patients(n, seed, 0.2)[["marker", "label"]].assign(postcode=codes, gain=gains)

    data, new = rows(6000, 0), rows(3000, 1)
    quick = {"learner": "linear", "method": "la", "category": "postcode"}
    model = everyclass.fit(data.assign(label=data.label[:300]), **quick)
    assert model.monitor(new)["alarms"] == []
    (alarm,) = model.monitor(new.assign(postcode=new.postcode[::2]))["alarms"]
    assert "'postcode' is empty in 50.0%" in alarm
    assert "'gain' has stopped varying" in model.monitor(new.assign(gain=0))["alarms"][0]


def test_the_goal_is_estimated_under_the_new_class_mix():
    model = everyclass.fit(patients(3000, 0, 0.1), objective="macro-f1", learner="linear")
    new = patients(5000, 0, sick=0.5)
    record, truth = model.monitor(new), model.evaluate(new)["objective"]["value"]
    assert record["classes"]["sick"]["share"]["now"] == pytest.approx(0.5, abs=0.04)
    assert record["objective"]["now"] == pytest.approx(truth, abs=0.03)


def test_predict_warns_once_of_a_gross_change(model, caplog):
    model.predict(patients(500, 1).assign(age=lambda f: f.age[::2]))
    assert caplog.text.count("far from those") == 1 and "in 'age'," in caplog.text


def test_the_summaries_give_no_cell_away():
    rows = patients(400, 0, 0.3)[["age", "marker", "label"]].assign(debt=0.0, bonus=np.nan)
    rows.loc[7, ["age", "debt", "bonus"]] = 117.31, 7345.67, 812.43
    model = everyclass.fit(rows, learner="linear", method="la", feature=["debt", "bonus"])
    arrays, starts = model._fitted.parts, ("reference", "ranges", "class_shares")
    stored = np.concatenate([a.ravel() for name, a in arrays.items() if name.startswith(starts)])
    low, high = arrays["reference/edges"][:2, [0, -1]].T
    worked_out = [high - (high - low) / 6, 200 * arrays["reference/centre"]]
    secrets = np.array([117.31, 7345.67, 812.43, rows.age.min(), rows.marker.max()])
    assert not np.isclose(np.concatenate([stored, *worked_out])[:, None], secrets, 1e-4).any()
    edges = arrays["reference/edges"][0]
    assert edges.round(1) == pytest.approx(edges)


def test_texts_are_compared_by_their_embeddings():
    model = everyclass.fit(shapes.texts((60, 60), (150, 150)), encoder="tfidf", learner="linear")
    new = shapes.texts((100, 100), (0, 0), seed=1)
    assert model.monitor(new)["alarms"] == []
    assert "'text'" in model.monitor(new.assign(text=new.text.str[::-1]))["alarms"][0]


def test_a_model_of_format_1_says_what_it_cannot_check(tmp_path):
    model = everyclass.load(shutil.copytree(STORED / "format-1", tmp_path / "old"))
    rows = pd.read_csv(STORED / "format-1" / "rows.csv")
    record = model.monitor(rows, report=tmp_path / "page.html")
    assert "format 1" in record["unchecked"][0] and record["objective"]["now"] is not None
    name = model.predict(rows)[0]
    alarms = model.monitor(pd.concat([rows[model.predict(rows) == name]] * 200))["alarms"]
    assert any(alarm.startswith("Class ") for alarm in alarms)


def test_no_rows_and_a_lost_column_are_bad_input(model):
    for rows in (patients(0, 1), patients(9, 1).drop(columns="age")):
        with pytest.raises(InputError):
            model.monitor(rows)


def test_the_command_exits_3_on_an_alarm_and_draws_it(run, tmp_path):
    everyclass.fit(patients(600, 0, 0.2), learner="linear").save(tmp_path / "model")
    new = patients(300, 1, 0.2)
    new.to_csv(tmp_path / "clean.csv", index=False)
    new.assign(**{"<b>city": "<script>"}).to_csv(tmp_path / "new.csv", index=False)
    ended = run("monitor", "model", "clean.csv")
    assert ended.returncode == 0 and "No alarm on 300 rows" in ended.stdout
    ended = run("monitor", "model", "new.csv", "--json", "--report", "page.html")
    assert ended.returncode == 3 and "'<script>'" in json.loads(ended.stdout)["alarms"][0]
    page = (tmp_path / "page.html").read_text()
    assert "change of meaning" in page and "<script>" not in page and "<b>city" not in page


def test_the_guide(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model")
    patients(200, 1).to_csv("new.csv", index=False)
    assert follow("docs/guides/monitoring.md", model=model)["result"]["rows"] == 200
    assert "No alarm" in Path("drift.html").read_text()


def test_a_network_is_checked_by_its_scores_and_says_so():
    rng = np.random.default_rng(0)

    def pictures(labels):
        return [(rng.random((8, 8, 3)) * 100 + 120 * one).astype(np.uint8) for one in labels]

    labels = [0, 1] * 30
    net = torch.nn.Sequential(
        torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 2)
    )
    rows = [Image.fromarray(one) for one in pictures(labels * 3)]
    model = everyclass.fit(rows, [*labels, *[None] * 120], encoder=net, steps=30)
    assert model.report["checks"] == []
    record = model.monitor(rows[60:])
    assert record["alarms"] == [] and "end to end" in record["unchecked"][0]
    assert model.monitor(rows[::2])["alarms"][0].startswith("Class ")
