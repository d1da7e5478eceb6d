import blobs
import pandas as pd
import pytest

import everyclass


@pytest.mark.parametrize("name", ["next.csv", "next.xlsx"])
def test_a_filled_sheet_is_kept_when_the_next_one_takes_its_name(tmp_path, name, caplog):
    pool, sheet = blobs.training(labeled=(5, 5, 5), unlabeled=(30, 30, 30)), tmp_path / name
    for _ in range(2):
        everyclass.sample(pool, 10, out=sheet)
    assert list(tmp_path.iterdir()) == [sheet]
    kind = "csv" if name.endswith("csv") else "excel"
    filled = getattr(pd, f"read_{kind}")(sheet).assign(label=["rare"] + [None] * 9)
    getattr(filled, f"to_{kind}")(sheet, index=False)
    content = sheet.read_bytes()
    everyclass.sample(pool, 10, out=sheet, seed=1)
    assert (tmp_path / f"filled-1-{name}").read_bytes() == content != sheet.read_bytes()
    assert f"filled-1-{name}" in caplog.text


def test_an_audit_looks_at_the_rows_that_get_no_answer():
    frame = blobs.training(labeled=(300, 150, 90), unlabeled=(1200, 600, 360))
    model = everyclass.fit(frame, learner="linear", objective="answered", require="accuracy>=0.95")
    left = pd.isna(model.predict(frame[frame["label"].isna()])).mean()
    audit = model.audit(frame, 200)
    assert left > 0.1 and pd.isna(model.predict(frame.iloc[audit.index])).mean() > 0.5 * left


def test_predictions_replace_predictions_and_keep_a_filled_sheet(run, tmp_path):
    frame, out = blobs.training(unlabeled=(30, 30, 30)), tmp_path / "out.csv"
    frame.to_csv(tmp_path / "data.csv", index=False)
    everyclass.fit(frame, learner="linear").save(tmp_path / "model")
    predict = "predict", tmp_path / "model", tmp_path / "data.csv", "--keep", "label", "--out", out
    run(*predict), run(*predict)
    assert not list(tmp_path.glob("filled-*"))
    out.unlink()
    everyclass.sample(frame, 10, out=out)
    pd.read_csv(out).assign(label="rare").to_csv(out, index=False)
    content = out.read_bytes()
    run(*predict)
    assert (tmp_path / "filled-1-out.csv").read_bytes() == content != out.read_bytes()
