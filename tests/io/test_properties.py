"""Seeded properties: no row is lost or changed."""

import csv
import io

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from reading import read_training

from everyclass.data.scoring import read_batches
from everyclass.io import delimited
from everyclass.io.parsing import parse_number

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)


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
