"""Files and column types as R, Excel, pandas and the `datasets` library save them."""

import datetime
import json
import re
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from reading import read_training

from everyclass.data.scoring import read_batches, read_labeled
from everyclass.errors import InputError
from everyclass.io import json_lines
from everyclass.io.formats import open_table
from everyclass.io.table import Expected
from everyclass.io.writing import write_tables
from everyclass.settings import ReadOptions

FROM_R = """"size" "home town" "old" "label"
"1" 1e+05 "New York" TRUE "a cat"
"2" NA "Ayr" FALSE "dog"
"3" -2.5 "the \\"Big\\" one" NA "a cat"
"7" 4 "Ayr" TRUE "dog"
"""
UNQUOTED = """size town old label
1 1e+05 New TRUE cat
2 NA Ayr FALSE dog
3 -2.5 the NA cat
4 4 Ayr TRUE dog
"""


@pytest.mark.parametrize("separator", " \t,;")
def test_write_table(write, separator):
    path = write(re.sub(r'(?<=[\dAE"]) (?=[\dNTF"-])', separator, FROM_R))
    plan, data = read_training(path)
    assert (plan.feature_names, plan.classes) == (("size", "home town", "old"), ("a cat", "dog"))
    assert plan.columns[1].levels == ("Ayr", "New York", 'the "Big" one')
    assert_array_equal(data.inputs, [[1e5, 1, 1], [np.nan, 0, 0], [-2.5, 2, np.nan], [4, 0, 1]])
    assert_array_equal(next(read_batches(path, plan)).rows.inputs, data.inputs)


@pytest.mark.parametrize("separator", " \t,;")
def test_write_table_without_quotes(write, separator):
    plan, data = read_training(write(UNQUOTED.replace(" ", separator)))
    assert (plan.feature_names, data.labels.tolist()) == (("size", "town", "old"), [0, 1, 0, 1])


def test_an_empty_last_column_is_told_from_a_separator_that_ends_each_row(write):
    plan, _ = read_training(write("x,label\n1,a\n5,b\n"))
    for rows in ('"1",7,""\n"2",9,""\n', '"7","",\n"9","",\n'):
        (batch,) = read_batches(write(f'"x","label"\n{rows}'), plan)
        assert batch.rows.inputs.tolist() == [[7], [9]]


def workbook(path, **cells):
    book = openpyxl.Workbook()
    book.active.append(["notes"])
    sheet = book.create_sheet("R&D")
    for row in [("x", "label"), *((at / 2, "ab"[at % 2]) for at in range(30))]:
        sheet.append(row)
    for place, value in cells.items():
        sheet[place] = value
    book.save(path)
    return path


def test_a_workbooks_errors_are_counted_and_named(tmp_path):
    path = workbook(tmp_path / "t.xlsx", B3="#N/A", B6="#REF!", A9="#DIV/0!")
    with zipfile.ZipFile(path) as saved, zipfile.ZipFile(tmp_path / "formulas.xlsx", "w") as copy:
        for name in saved.namelist():
            copy.writestr(name, saved.read(name).replace(b"<v>#", b"<f>Sheet!#REF!/0</f><v>#"))
    for plan, data in map(read_training, (path, copy.filename)):
        assert (plan.classes, data.row_counts["unlabeled"]) == (("a", "b"), 2)
        assert (
            "'label' with an error are read as empty: 2. See row 3 ('#N/A'), row 6 ('#REF!')"
            in data.warnings[0]
        )
        assert "row 9 ('#DIV/0!')" in data.warnings[1]


@pytest.mark.parametrize("places", [["B1048576"], ["XFD1"], ["IV4"], ["IV7", "A70000"]])
def test_a_stray_cell_is_named_and_changes_nothing(tmp_path, places):
    plan, data = read_training(workbook(tmp_path / "t.xlsx", **dict.fromkeys(places, "oops")))
    assert plan == read_training(workbook(tmp_path / "clean.xlsx"))[0] and len(data) == 30
    assert all(place in data.warnings[0] for place in places)


def test_a_workbook_with_a_zip_flag_that_python_lacks_is_left_to_calamine(write, tmp_path):
    content = bytearray(workbook(tmp_path / "t.xlsx").read_bytes())
    for entry in re.finditer(b"PK\x01\x02", bytes(content)):
        content[entry.start() + 8] |= 1 << 5
    assert len(read_training(write(content))[1]) == 30


def test_many_cells_far_off_are_data_up_to_a_limit(tmp_path):
    rows = {f"A{9000 + at}": at for at in range(25)}
    assert len(read_training(workbook(tmp_path / "t.xlsx", **rows))[1]) == 55
    with pytest.raises(InputError, match=r"limit.*Delete the cells that lie far"):
        read_training(workbook(tmp_path / "t.xlsx", **{f"XFD{9000 + at}": at for at in range(25)}))


def test_a_workbook_gets_long_numbers_as_text_and_a_cut_is_told(tmp_path, caplog):
    table = pa.table({"id": [1234567890123456789, 12], "text": ["short", "😀" * 20_000]})
    write_tables(tmp_path / "t.xlsx", iter([table]), True)
    _, first, second = openpyxl.load_workbook(tmp_path / "t.xlsx").active.values
    assert (first, second) == (("1234567890123456789", "short"), (12, "😀" * 16_383))
    assert "1 text had to be cut: see row 3" in caplog.text


def test_a_text_that_looks_like_a_workbooks_escape_is_read_back(tmp_path):
    texts = ["a_x0041_b", "_x005F_", "_x000D__x0041_", "_x41_"]
    write_tables(tmp_path / "t.xlsx", iter([pa.table({"_x0020_": texts})]), True)
    table = open_table(tmp_path / "t.xlsx", ReadOptions(), Expected())
    assert (table.names, table.first_chunk.columns[0].to_pylist()) == (["_x0020_"], texts)


def test_of_two_sheets_that_may_be_the_table_neither_is_taken(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        for name, rows in (("Key", 1), ("January", 30), ("February", 1)):
            frame = pd.DataFrame({"x": np.arange(2 * rows) / 4, "label": ["a", "b"] * rows})
            frame.iloc[:, int(name == "Key") :].to_excel(book, sheet_name=name, index=False)
    with pytest.raises(InputError, match=r"sheets 'January', 'February' of.*--sheet"):
        read_training(path)
    assert len(read_training(path, options=ReadOptions(sheet="February"))[1]) == 2
    book = openpyxl.load_workbook(path)
    book["February"].sheet_state = "hidden"
    book.save(path)
    assert len(read_training(path)[1]) == 60


def test_a_json_line_past_the_limit_is_named(write, monkeypatch):
    monkeypatch.setattr(json_lines, "MAX_LINE_CHARACTERS", 22)
    lines = '{"x": 1, "label": "a"}\n\n{"x": 5, "label": "b"}\n'
    assert len(read_training(write(lines))[1]) == 2
    with pytest.raises(InputError, match="line 3 is longer than the limit of 22"):
        read_training(write(lines.replace("5", "55")))


def test_a_column_that_mixes_currencies_stops_a_fit_and_a_stray_one_is_missing(write):
    for other in ("¥5", "5 EUR"):
        with pytest.raises(InputError, match=r"line 3: column 'price' mixes .* USD, .*--ignore"):
            read_training(write(f"price,label\n$7,a\n{other},b\n"))
    _, data = read_training(write("price,label\n" + "$7,a\nUSD 5,b\n6,b\n" * 10 + "€5,a\n"))
    assert_array_equal(data.inputs[-4:, 0], [7, 5, 6, np.nan])
    assert "another currency, which are treated as missing. See line 32" in data.warnings[0]


DAYS = pd.to_datetime(["2024-01-31", "2024-03-01", "2024-03-02"])
SPANS = pd.to_timedelta([-90, 1.5, 200_000], "s")
QUARTERS = [Decimal("0.25"), Decimal("-1.50"), None]
SAVERS = {
    "parquet": lambda frame, path: frame.to_parquet(path),
    "feather": lambda frame, path: frame.to_feather(path),
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "json": lambda frame, path: frame.to_json(path, orient="records", date_format="iso"),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}
TYPED, ALL = "parquet feather", " ".join(SAVERS)


@pytest.mark.parametrize(
    ("cells", "kind", "values", "formats"),
    [
        (pd.array([3, None, 5], "Int64"), "number", [3, np.nan, 5], ALL),
        (pd.array([True, None, False], "boolean"), "number", [1, np.nan, 0], ALL),
        (np.float32([0.5, 1, 2]), "number", [0.5, 1, 2], ALL),
        (QUARTERS, "number", [0.25, -1.5, np.nan], ALL),
        (pd.array(QUARTERS, pd.ArrowDtype(pa.decimal32(5, 2))), "number", [0.25, -1.5, np.nan], ""),
        ([datetime.time(hour, 30) for hour in (0, 1, 2)], "number", [1800, 5400, 9000], ALL),
        (SPANS, "number", [-90, 1.5, 200_000], f"{TYPED} csv json"),
        (DAYS, "date", [30, 60, 61], ALL),
        (DAYS.date, "date", [30, 60, 61], ALL),
        (
            DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo"),
            "date",
            [30, 60, 61],
            f"{TYPED} csv json",
        ),
        (DAYS.to_period("D"), "date", [30, 60, 61], "csv xlsx"),
        (pd.Categorical([30, 7, 30]), "category", [0, 1, 0], TYPED),
        (pd.cut([1, 9, 2], 2), "category", [0, 1, 0], "csv xlsx"),
        ([[0.5, 1], [2, 3], [4, 5]], "embedding", [0.5, 2, 4], ALL),
    ],
    ids=lambda value: str(getattr(value, "dtype", ""))[:12],
)
def test_a_pandas_column_is_used_for_what_it_is(tmp_path, cells, kind, values, formats):
    frame = pd.DataFrame({"v": cells, "label": list("aba")})
    for name in formats.split():
        SAVERS[name](frame, tmp_path / f"t.{name}")
    for source in (frame, *tmp_path.iterdir()):
        plan, data = read_training(source)
        assert plan.columns[0].kind == kind, source
        assert_array_equal(data.inputs[:, 0], values, str(source))


@pytest.mark.parametrize("kind", [pa.decimal32, pa.decimal64, pa.decimal256])
def test_parquets_decimals_are_numbers_or_labels(tmp_path, kind):
    cells = pa.array(QUARTERS, kind(5, 2))
    pq.write_table(pa.table({"v": cells, "label": cells}), tmp_path / "t")
    plan, data = read_training(tmp_path / "t")
    assert plan.classes == ("-1.50", "0.25")
    assert_array_equal(data.inputs[:, 0], [0.25, -1.5, np.nan])


def test_parquets_periods_are_counted_off(tmp_path):
    pd.DataFrame({"v": DAYS.to_period("M"), "label": list("aba")}).to_parquet(tmp_path / "t")
    plan, data = read_training(tmp_path / "t")
    assert (data.inputs[:, 0] + plan.columns[0].shift).tolist() == [648, 650, 650]


def test_a_class_label_is_a_category_and_minus_one_is_unlabeled(tmp_path):
    coded = {"names": ["x", "y", "z"], "_type": "ClassLabel"}
    info = {"info": {"features": {"kind": coded, "tags": [coded], "label": coded}}}
    table = pa.table(
        {"kind": [2, 0, -1, 2], "label": [0, 1, -1, 1]}, metadata={"huggingface": json.dumps(info)}
    )
    pq.write_table(table, tmp_path / "t.parquet")
    (saved := tmp_path / "saved").mkdir()
    for at in range(2):
        with pa.ipc.new_stream(saved / f"data-0000{at}-of-00002.arrow", table.schema) as stream:
            stream.write(table.slice(2 * at, 2))
    for source in (table, tmp_path / "t.parquet", saved):
        plan, data = read_training(source)
        assert (plan.typed_classes, plan.columns[0].levels) == ((0, 1), ("2", "-1", "0"))
        assert data.labels.tolist() == read_labeled(source, plan).labels.tolist() == [0, 1, -1, 1]
    assert len(read_training(saved / "data-00000-of-00002.arrow")[1]) == 2
