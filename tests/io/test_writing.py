import os
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from everyclass.errors import InputError
from everyclass.io.writing import write_predictions

CLASSES = ("-1", "=1+1", "日本語")
SHARES = np.array([[0.5, 0.25, 0.25]])


def chunks(*ids):
    return [({"id": pa.array([name])}, np.array([code]), SHARES) for code, name in enumerate(ids)]


def test_csv_guards_formulas_but_not_numbers(capsys):
    assert write_predictions(None, CLASSES, chunks("007", "@home", "-2.5")) == 3
    assert capsys.readouterr().out == (
        "prediction,p_-1,p_=1+1,p_日本語,id\n"
        "-1,0.5,0.25,0.25,007\n"
        "'=1+1,0.5,0.25,0.25,'@home\n"
        "日本語,0.5,0.25,0.25,-2.5\n"
    )


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("out.csv", pd.read_csv),
        ("out.csv.gz", pd.read_csv),
        ("out.TSV", pd.read_table),
        ("out.parquet", pd.read_parquet),
        ("out.jsonl", lambda path: pd.read_json(path, lines=True)),
        ("out.json", pd.read_json),
        ("out.xlsx", lambda path: pd.read_excel(path, engine="openpyxl")),
    ],
)
def test_every_format_reads_back(tmp_path, name, read):
    ids = ["plain", 'a "quote", a\ttab', "two\nlines"]
    write_predictions(tmp_path / name, CLASSES, chunks(*ids), guard_formulas=False)
    table = read(tmp_path / name)
    assert list(table) == ["prediction", "p_-1", "p_=1+1", "p_日本語", "id"]
    assert tuple(table["prediction"]) == CLASSES
    assert table["id"].tolist() == ids
    assert table["p_-1"].tolist() == [0.5] * 3


def test_a_workbook_holds_text_and_no_formula(tmp_path):
    write_predictions(tmp_path / "out.xlsx", CLASSES, chunks("a", "b"))
    cell = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A3"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


def test_a_row_without_an_answer_is_empty_and_kept_names_do_not_clash(capsys):
    chunk = ({"prediction": pa.array(["old"])}, np.array([-1]), np.array([[0.5, 0.5]]))
    write_predictions(None, ("a", "b"), [chunk])
    assert capsys.readouterr().out == "prediction,p_a,p_b,input_prediction\n,,,old\n"


def test_a_failure_midway_leaves_the_earlier_file(tmp_path):
    def failing():
        yield from chunks("a")
        raise InputError("bad row")

    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(InputError, match="bad row"):
        write_predictions(tmp_path / "out.csv", CLASSES, failing())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.skipif(os.name == "nt", reason="a limit on the size of files stands for a full disk")
@pytest.mark.parametrize("rows", [1, 3000], ids=["the workbook", "its temporary sheet"])
def test_a_full_disk_under_a_workbook_is_one_clear_error(tmp_path, rows):
    code = f"""
import resource, sys, openpyxl, pyarrow
from everyclass.errors import InputError
from everyclass.io.writing import write_tables
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
try:
    write_tables("out.xlsx", iter([pyarrow.table({{"x": range({rows})}})]), True)
except InputError as error:
    sys.exit(str(error))
"""
    line, env = [sys.executable, "-B", "-c", code], os.environ | {"TMPDIR": str(tmp_path)}
    shown = subprocess.run(line, capture_output=True, text=True, cwd=tmp_path, env=env).stderr
    assert shown.startswith("Cannot write out.xlsx") and shown.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_rows_of_a_private_file_are_written_to_a_private_one(tmp_path):
    (source := tmp_path / "in.csv").touch(0o600)
    write_predictions(tmp_path / "out.csv", CLASSES, chunks("a"), sources=[source])
    assert (tmp_path / "out.csv").stat().st_mode & 0o777 == 0o600


def test_a_format_that_cannot_be_written_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\.xlsx"):
        write_predictions(tmp_path / "out.xls", CLASSES, chunks("a"))
