"""Which columns are text or embeddings, and which type the labels had."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from reading import read_training

from everyclass.data.plan import Plan
from everyclass.data.scoring import read_batches
from everyclass.errors import InputError

ROWS = range(40)
LABELS = ["a", "b"] * 20
WORDS = [f"{chr(97 + i % 26)}{chr(97 + i // 26)}rd" for i in ROWS]
VECTORS = np.random.default_rng(0).normal(size=(40, 128)).astype(np.float32)


def kinds(columns, **keywords):
    frame = pd.DataFrame({**columns, "label": LABELS})
    return [c.kind for c in read_training(frame, need_features=False, **keywords)[0].columns]


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("x", [f"this is what customer {i} wrote" for i in ROWS], ["text"]),
        ("x", [f"荷物がまだ届いていません{i}" for i in ROWS], ["text"]),
        ("query", [f"red {word}" for word in WORDS], ["text"]),
        ("x", [f"red {word}" for word in WORDS], []),
        ("x", [f"neither agree nor disagree {i % 5}" for i in ROWS], ["category"]),
        ("x", [f"[{i % 4}, 10]" for i in ROWS], ["category"]),
        ("x", [[1.0] * (i % 9 + 1) for i in ROWS], []),
        ("x", [{"a": i} for i in ROWS], []),
        ("x", [b"\xff\xfe%d" % i for i in ROWS], []),
        ("x", [str(np.arange(2000.0) + i) for i in ROWS], []),  # numpy shortens it with "..."
    ],
)
def test_guesses_beside_a_number(name, cells, expected):
    assert kinds({name: cells, "n": [i % 7 for i in ROWS]}) == [*expected, "number"]


def test_short_texts_are_text_when_alone_or_named():
    assert kinds({"x": WORDS}) == ["text"]
    assert kinds({"x": WORDS, "n": [i % 7 for i in ROWS]}, text="X") == ["text", "number"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"text": "bdy"}, r"no column 'bdy' \(--text\). Did you mean 'body'"),
        ({"text": "label"}, "--text and --label both name"),
        ({"text": "body", "image": "body"}, "--image and --text both name"),
        ({"text": "body", "ignore": "body"}, "--ignore and --text both name"),
    ],
)
def test_flags_that_clash(keywords, message):
    with pytest.raises(InputError, match=message):
        kinds({"body": WORDS}, **keywords)


def test_embeddings_are_taken_as_they_are_from_every_format(tmp_path):
    frame = pd.DataFrame({"e": VECTORS.tolist(), "label": LABELS})
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    in_memory = [frame.assign(e=list(VECTORS)), pl.DataFrame({"e": VECTORS, "label": LABELS})]
    for data in (*tmp_path.iterdir(), *in_memory):
        plan, read = read_training(data)
        assert plan.embedded == (True,) * 128
        assert_array_equal(read.inputs, VECTORS)


def test_an_array_is_an_embedding_only_if_it_looks_like_one(tmp_path, write):
    np.save(tmp_path / "e.npy", VECTORS)
    np.save(tmp_path / "y.npy", np.array(LABELS))
    for labels in (tmp_path / "y.npy", write("\n".join(LABELS), "y.txt")):
        plan, read = read_training(tmp_path / "e.npy", label=str(labels))
        assert Plan.from_json(plan.to_json()).embedded == (True,) * 128
        assert_array_equal(read.inputs, VECTORS)
        assert (plan.classes, read.labels.tolist()) == (("a", "b"), [0, 1] * 20)
    for table in (VECTORS[:, :50], VECTORS.round(), VECTORS * np.logspace(0, 3, 128)):
        assert not any(read_training(table, label=LABELS)[0].embedded)


def test_a_faulty_embedding_costs_only_its_row():
    cells = [str(row) for row in VECTORS[:, :3].tolist()]
    cells[1], cells[4], cells[5] = "[1, 2]", "[1, x, 3]", None
    plan, read = read_training(frame := pd.DataFrame({"e": cells, "label": LABELS}))
    assert_array_equal(read.inputs, np.delete(VECTORS[:, :3], [1, 4, 5], axis=0))
    assert "not a list of 3 finite numbers: 3. See row 2" in read.warnings[0]
    assert np.flatnonzero(next(read_batches(frame, plan)).unreadable).tolist() == [1, 4, 5]
    with pytest.raises(InputError, match="lists of 2 numbers, but in training they had 3"):
        list(read_batches(pd.DataFrame({"e": [[1.0, 2.0]]}), plan))


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([10, -1, None], (-1, 10)),
        (np.array([2.0, 1.0, np.nan]), (1, 2)),
        (pd.Categorical([3, 4, 3]), (3, 4)),
        ([True, False, None], (False, True)),
        (["1", "2", None], ("1", "2")),
        ([0.5, 1.0, 1.0], ("0.5", "1")),
        ([1, "b", None], ("1", "b")),
    ],
)
def test_classes_keep_the_type_they_came_in(labels, classes):
    frame = pd.DataFrame({"x": [1, 5, 2]})
    for plan, _ in (read_training(frame, label=labels), read_training(frame.assign(label=labels))):
        assert repr(Plan.from_json(plan.to_json()).typed_classes) == repr(classes)


def test_labels_are_typed_in_parquet_and_text_in_csv(tmp_path):
    frame = pd.DataFrame({"x": [1, 5], "label": [0, 1]})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert read_training(tmp_path / "t.parquet")[0].typed_classes == (0, 1)
    assert read_training(tmp_path / "t.csv")[0].typed_classes == ("0", "1")


def levels(cells, **settings):
    rows = pd.DataFrame({"x": np.arange(len(cells)) / 7, "c": cells})
    plan, data = read_training(rows.assign(label=rows.index % 3 == 0), group="none", **settings)
    return (plan.columns[1].levels, data.inputs[:, 1]) if plan.columns[1:] else plan.left_out


def test_spellings_that_differ_in_case_are_one_level():
    found, codes = levels(["Paris"] * 50 + ["PARIS"] * 8 + ["paris"] + ["Rome"] * 41)
    assert found == ("Paris", "Rome") and codes.tolist() == [0] * 59 + [1] * 41


@pytest.mark.parametrize(("stray", "times"), [("ask Mrs Doe", 2), ("+44 20 7946 0958", 12)])
def test_a_stray_cell_is_no_level(stray, times):
    cells = ["red", "blue"] * 100 + [stray] * times
    found, codes = levels(cells)
    assert found == ("blue", "red") and np.isnan(codes).sum() == times
    assert stray in levels(cells, category="c")[0]


@pytest.mark.parametrize("spelling", ["u{}@example.org", "0171 555 01{:02}"])
def test_addresses_and_numbers_are_left_out_however_often_they_recur(spelling):
    cells = [spelling.format(n % 12) for n in range(600)]
    assert [entry.name for entry in levels(cells)] == ["c"]
    assert len(levels(cells, category="c")[0]) == 12


def test_ranges_are_levels_and_codes_of_a_few_rows_each_are_not():
    assert len(levels(["100000-200000", "200000-300000"] * 50)[0]) == 2
    assert [entry.name for entry in levels([f"k{n % 100}z" for n in range(600)])] == ["c"]
