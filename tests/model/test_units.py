"""`predict` on numbers in another unit than in training."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import everyclass
from everyclass import InputError
from everyclass.estimators.classifier import CSSTClassifier
from everyclass.model.units import with_remarks

QUICK = {"learner": "linear", "method": "la"}


def orders(n, seed):
    rng = np.random.default_rng(seed)
    is_fraud = rng.random(n) < 0.15
    columns = {
        "a": rng.normal(50 + 25 * is_fraud, 10).round(2),
        "amount": rng.lognormal(3, 1.5, n).round(2),
        "refund": rng.lognormal(2, 1, n).round(2) * (rng.random(n) < 0.25),
        "score": rng.lognormal(5 * is_fraud, 1),
        "price": [f"${value:.2f}" for value in rng.uniform(5, 90, n)],
        "discount": [f"{value}%" for value in rng.integers(1, 40, n)],
        "year": rng.integers(2015, 2021, n),
    }
    return pd.DataFrame(columns | {"label": np.where(is_fraud, "fraud", "ok")})


@pytest.fixture(scope="module")
def model():
    rows = orders(1500, 0)
    return everyclass.fit(rows.assign(label=rows.label[:300]), **QUICK)


CHANGES = {
    "cents for dollars": ("a", lambda cells: cells * 100),
    "dollars for cents": ("a", lambda cells: cells / 100),
    "a long tail in cents": ("amount", lambda cells: cells * 100),
    "a long tail in hundreds": ("amount", lambda cells: cells / 100),
    "pounds for dollars": ("price", lambda cells: cells.str.replace("$", "£")),
    "no percent sign": ("discount", lambda cells: cells.str.rstrip("%")),
}


@pytest.mark.parametrize("rows", [20, 99])
@pytest.mark.parametrize("change", CHANGES)
def test_another_unit_stops_from_twenty_rows_on(model, change, rows):
    (name, convert), new = CHANGES[change], orders(rows, 1)
    new[name] = convert(new[name])
    for predict in (model.predict, model.predict_proba, model.predict_frame):
        with pytest.raises(InputError, match=rf"Column '{name}' .*--trust-units"):
            predict(new)
    assert None not in model.predict(new[:19])


def test_a_column_of_mostly_zeros_and_a_part_of_the_rows_stop_too(model):
    new = orders(99, 1)
    with pytest.raises(InputError, match=r"'refund' has values about \d+ times as small"):
        model.predict(new.assign(refund=new.refund / 100))
    with pytest.raises(InputError, match="'a' lies far above its former range in 30%"):
        model.predict(new.assign(a=new.a * np.where(new.index < 30, 100, 1)))


def test_rows_that_were_picked_or_come_later_do_not_stop(model):
    new = orders(5000, 2)
    picked = [new.nlargest(40, "amount"), new.nsmallest(40, "amount"), new[new.label == "fraud"]]
    for rows in (new, new.assign(year=2031), new.assign(price=12.5), *picked):
        assert None not in model.predict(rows)
    assert "reason" not in model.predict_frame(orders(99, 1))


def test_an_extreme_row_gets_the_same_answer_and_remark_in_any_batch(model):
    new = orders(99, 1)
    new.loc[3, "a"], new.loc[7, "price"] = 5000, "€20.00"
    together = model.predict_frame(new)
    assert together.prediction.notna().all()
    assert together.reason.dropna().to_dict() == {
        3: "column 'a' is far above the values seen in training",
        7: "column 'price' is in another currency than in training",
    }
    pd.testing.assert_frame_equal(model.predict_frame(new.loc[[3]]), together.loc[[3]], atol=1e-6)


def test_a_remark_on_a_late_row_has_its_column_from_the_start(model):
    new = orders(20, 1).sample(70_000, replace=True, random_state=0, ignore_index=True)
    new.loc[69_999, "a"] = 5000
    batches = list(model._fitted.predict(new, everyclass.settings.DEFAULT_OPTIONS))
    assert [len(kept["reason"].drop_null()) for kept, _, _ in batches] == [0, 1]


def test_a_remark_follows_the_reason_for_abstaining():
    reasons = pa.array(["not sure", None, "not sure", None])
    joined = with_remarks(reasons, {0: "far", 1: "far"})
    assert joined.to_pylist() == ["not sure; far", "far", "not sure", None]


def test_the_command_stops_before_it_writes_and_can_be_overruled(model, run, tmp_path):
    model.save(tmp_path / "model")
    orders(99, 1).assign(a=lambda f: 100 * f.a).to_csv(tmp_path / "new.csv", index=False)
    for out in ([], ["--out", "answers.csv"]):
        ended = run("predict", "model", "new.csv", *out)
        assert (ended.returncode, ended.stdout) == (2, "") and "'a'" in ended.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"model", "new.csv"}
    ended = run("predict", "model", "new.csv", "--trust-units")
    assert ended.returncode == 0 and ended.stdout.count("far above") == 99


def test_the_estimator_stops_on_an_embedding_of_another_length():
    vectors = np.random.default_rng(0).standard_normal((120, 32))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    fitted = CSSTClassifier(estimator="linear", method="la").fit(vectors, vectors[:, 0] > 0)
    with pytest.raises(InputError, match="the embedding"):
        fitted.predict(20 * vectors)
    assert len(fitted.set_params(trust_units=True).predict(20 * vectors)) == 120
