"""What needs --overwrite, and what goes on working without it."""

import blobs
import pandas as pd
import pytest
from typer.testing import CliRunner

import everyclass
from everyclass.cli import app

FRAME = blobs.training(labeled=(30, 20, 12), unlabeled=(40, 20, 10))


@pytest.fixture(scope="module")
def model():
    return everyclass.fit(FRAME, learner="linear", method="csl", require="recall[rare]>=0.5")


@pytest.fixture
def command(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model")
    FRAME.to_csv("data.csv", index=False)
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False)


def is_kept_until_overwritten(command, line, file, cause):
    before = file.read_bytes()
    with pytest.raises(everyclass.InputError, match=f"{cause}.*--overwrite"):
        command(line)
    assert file.read_bytes() == before
    command(f"{line} --overwrite")
    assert file.read_bytes() != before


WRITERS = [
    *(f"predict model data.csv --out out.{kind}" for kind in ("csv", "parquet", "jsonl", "csv.gz")),
    "predict model data.csv --keep label --out out.xlsx",
    *(f"sample data.csv -n 5 --out out.{kind}" for kind in ("csv", "xlsx", "html")),
    "sample data.csv -n 5 --for label-studio --out out.json",
    "suggest model data.csv -n 5 --out out.csv",
    "audit model data.csv -n 30 --out out.parquet",
    "review model data.csv --out out.html",
    "evaluate model data.csv --report out.html",
    "monitor model data.csv --report out.html",
    "export model --out out.onnx",
]


@pytest.mark.parametrize("line", WRITERS)
def test_a_command_replaces_its_own_output_and_nothing_else(command, tmp_path, line):
    (out := tmp_path / line.split()[-1]).touch()
    for _ in range(2):
        command(line)
        assert out.stat().st_size
    out.write_text("my,notes\n1,2\n")
    is_kept_until_overwritten(command, line, out, "The output")


@pytest.mark.parametrize(
    "line", ["sample data.csv", "suggest model data.csv", "predict model data.csv --keep label"]
)
@pytest.mark.parametrize("label", ["label", "intent"])
def test_a_filled_sheet_stays(command, tmp_path, line, label):
    FRAME.rename(columns={"label": label}).to_csv("pool.csv", index=False)
    command(f"sample pool.csv -n 5 --label {label} --out sheet.csv")
    filled = pd.read_csv("sheet.csv").assign(**{label: ["rare"] + [None] * 4})
    filled.to_csv("sheet.csv", index=False)
    is_kept_until_overwritten(command, f"{line} --out sheet.csv", tmp_path / "sheet.csv", label)


def test_labels_typed_into_another_column_stay(command, tmp_path):
    FRAME.assign(intent=None).to_csv("data.csv", index=False)
    command(line := "sample data.csv -n 5 --out sheet.csv")
    pd.read_csv("sheet.csv").assign(intent="rare").to_csv("sheet.csv", index=False)
    is_kept_until_overwritten(command, line, tmp_path / "sheet.csv", "labels in .*intent")


def test_labels_typed_beside_predictions_stay(command, tmp_path):
    command(line := "predict model data.csv --keep label --out out.csv")
    pd.read_csv("out.csv").fillna({"label": "rare"}).to_csv("out.csv", index=False)
    is_kept_until_overwritten(command, line, tmp_path / "out.csv", "holds labels")


@pytest.mark.parametrize("columns", [["a", "b", "label"], ["a", "b"]])
def test_a_table_of_data_stays_even_if_its_columns_are_kept(command, tmp_path, columns):
    FRAME[columns][::-1].to_csv("train.csv", index=False)
    line = "predict model data.csv --keep a --keep b --keep label --out train.csv"
    is_kept_until_overwritten(command, line, tmp_path / "train.csv", "train.csv")


def test_nightly_predictions_outlive_a_change_of_classes_and_columns(command, tmp_path):
    (tmp_path / "out.csv").write_text("prediction,p_gone,p_rare,reason\ngone,0.9,0.1,\n")
    command("predict model data.csv --keep a --out out.csv")
    assert len(pd.read_csv("out.csv")) == len(FRAME)


def test_no_flag_lets_an_input_be_replaced(command):
    for out in ("data.csv", "model/model.json"):
        with pytest.raises(everyclass.InputError, match="would overwrite the input"):
            command(f"predict model data.csv --out {out} --overwrite")


def test_a_paraphrase_is_refused_before_any_translation(command, tmp_path):
    (tmp_path / "texts.csv").write_text("text,topic\nwhere is my parcel now,\n")
    (tmp_path / "out.csv").write_text("text,topic,paraphrase\nwhere is my parcel now,post,x\n")
    with pytest.raises(everyclass.InputError, match="labels in its column 'topic'"):
        command("paraphrase texts.csv --text text --out out.csv --translator absent")


@pytest.mark.parametrize("method", ["suggest", "audit", "review", "sample"])
def test_python_has_the_same_rule(model, tmp_path, method):
    write = everyclass.sample if method == "sample" else getattr(model, method)
    FRAME.to_csv(out := tmp_path / "out.csv", index=False)
    with pytest.raises(everyclass.InputError, match="holds labels"):
        write(FRAME, 30, out=out)
    write(FRAME, 30, out=out, overwrite=True)
    assert len(pd.read_csv(out)) == 30


def test_a_refit_keeps_the_sheets_of_the_model_that_it_replaces(command, model, caplog):
    caplog.set_level("INFO", "everyclass")
    FRAME.fillna({"label": "-1"}).to_csv("marked.csv", index=False)
    sample = "sample marked.csv --unlabeled-mark -1 -n 20"
    command(f"{sample} --out 1.csv")
    pd.read_csv("1.csv").assign(label="common").to_csv("1.csv", index=False)
    command(f"{sample} --add-labels 1.csv --out 2.csv")
    assert not set(pd.read_csv("1.csv")["row"]) & set(pd.read_csv("2.csv")["row"])
    assert "--unlabeled-mark -1 --add-labels 1.csv --add-labels 2.csv" in caplog.text

    fit = "fit data.csv --learner linear --method csl --out model --overwrite"
    command(f"{fit} --add-labels 1.csv")
    for replace in (lambda: command(fit), lambda: model.save("model", overwrite=True)):
        with pytest.raises(everyclass.InputError, match=r"1\.csv.*another folder"):
            replace()
    assert everyclass.load("model").report["round"]["labels"] == 20
