"""Seeded properties: any bytes give a result or an InputError, and no row is lost or changed."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from reading import read_training

from everyclass.data.scoring import read_batches
from everyclass.data.stated_goal import read_costs
from everyclass.errors import InputError
from everyclass.io import delimited
from everyclass.io.parsing import parse_number

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
FRAME = pd.DataFrame(
    {
        "x": [1.5, -2, None, 4],
        "day": ["2024-01-31", "2024-02-01", None, "2023-05-06"],
        "town": ["Ås", "Bath", "Bath", None],
        "label": ["a", "b", None, "a"],
    }
)
CSV = FRAME.to_csv(index=False).encode()
JSON_LINES = FRAME.to_json(orient="records", lines=True).encode()
SAMPLES = [CSV, CSV, JSON_LINES, gzip.compress(CSV, mtime=0), FRAME.to_parquet()]
SPLICES = st.sampled_from([b",", b";", b'"', b"\n", b"\0", b"\xff", b"inf", b"1,234", b"1/2/2024"])


@seeded
@given(
    sample=st.sampled_from(range(len(SAMPLES))),
    edits=st.lists(
        st.tuples(st.floats(0, 1), st.integers(0, 6), SPLICES | st.binary(max_size=4)), max_size=4
    ),
)
def test_a_damaged_file_gives_a_result_or_an_input_error(write, sample, edits):
    content = SAMPLES[sample]
    for where, removed, inserted in edits:
        at = int(where * len(content))
        content = content[:at] + inserted + content[at + removed :]
    path = write(content)
    with pytest.raises(InputError):
        read_costs(path, ("a", "b"))
    try:
        plan, data = read_training(path)
    except InputError as error:
        assert path.name in str(error)
        return
    assert data.inputs.shape == (len(data.labels), len(plan.categories))
    assert not np.isinf(data.inputs).any()
    assert set(data.labels) - {-1} == set(range(len(plan.classes)))


@seeded
@given(
    rows=st.lists(
        st.tuples(st.floats(-1e6, 1e6, width=32), st.text('ab ,;"\n\té=', max_size=6)), min_size=1
    ),
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    block=st.sampled_from([30, 1 << 20]),
)
def test_what_the_csv_module_writes_is_read_back(
    write, monkeypatch, rows, separator, line_end, encoding, block
):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block)
    plan, _ = read_training(pd.DataFrame({"x": [0.5, 9], "label": ["a", "b"]}))
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=line_end).writerows([("x", "note"), *rows])
    batches = list(read_batches(write(text.getvalue().encode(encoding)), plan, keep=["note"]))
    assert_array_equal(np.concatenate([b.rows.inputs[:, 0] for b in batches]), [x for x, _ in rows])
    notes = [(note or "").strip() for b in batches for note in b.kept["note"].to_pylist()]
    assert notes == [note.strip() for _, note in rows]


@seeded
@given(cents=st.integers(-(10**12), 10**12), marks=st.sampled_from([",.", ".,", " ,", "'."]))
def test_a_grouped_number_is_read_whichever_mark_is_assumed(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert parse_number(text, ".") == parse_number(text, ",") == cents / 100
