"""A row is known by its cells, however they are stored."""

import numpy as np
import pandas as pd
import pytest
import shapes
from reading import read_training

from everyclass.data.correcting import corrected
from everyclass.data.scoring import read_labeled
from everyclass.data.training import TrainingData
from everyclass.settings import DataSettings


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "size": np.where(np.arange(40) == 3, np.nan, rng.normal(size=40)),
            "count": rng.integers(9, size=40),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=40), "D"),
            "town": rng.choice(["Köln", "Paris", None], 40),
            "flag": rng.random(40) < 0.5,
            "label": ["a", "b"] * 20,
        }
    )


def test_stored_models_and_sheets_hold_these_very_ids():
    rows = pd.DataFrame({"x": [0.1, -0.0, np.nan], "town": ["é", "b", "b"], "label": list("aba")})
    assert read_training(rows)[1].ids.tolist() == [
        -4159984068324869585,
        -3047634554529702699,
        5323276874043123982,
    ]


def test_neither_format_nor_precision_nor_order_nor_label_changes_an_id(rows, tmp_path):
    ids = read_training(rows)[1].ids
    assert len(set(ids)) == 40
    rows.to_csv(tmp_path / "plain.csv", index=False)
    rows.to_csv(tmp_path / "german.csv", index=False, sep=";", decimal=",", na_rep="NA")
    narrow = rows.astype({"size": "float32", "count": "float32", "town": "category"})
    relabeled = rows[rows.columns[::-1]].assign(label=["c"] * 20 + ["d"] * 20)
    for same in (tmp_path / "plain.csv", tmp_path / "german.csv", narrow, relabeled):
        assert read_training(same)[1].ids.tolist() == ids.tolist()
    assert read_training(rows[:9:-1])[1].ids.tolist() == ids[:9:-1].tolist()


def test_any_other_cell_does(rows):
    ids = read_training(rows)[1].ids
    for changed in (rows.assign(count=rows["count"] + 1), rows.assign(flag=~rows["flag"])):
        assert not np.isin(read_training(changed)[1].ids, ids).any()


def test_an_image_is_known_by_its_bytes_and_not_by_its_path(tmp_path):
    rows = shapes.images((3, 3, 0), (0, 0, 0))
    paths = [tmp_path / f"{at}.png" for at in range(6)]
    for path, content in zip(paths, rows["image"], strict=True):
        path.write_bytes(content)
    as_bytes, as_paths = (
        read_training(one, need_features=False)[1].ids
        for one in (rows, rows.assign(image=list(map(str, paths))))
    )
    assert as_bytes.tolist() == as_paths.tolist() and len(set(as_bytes)) == 6


def test_a_column_that_is_left_out_after_reading_is_no_part_of_an_id(rows):
    pool = rows[20:].drop(columns="label").assign(note=None)
    source = TrainingData(rows[:20].assign(note=rows["size"] * 2), DataSettings(unlabeled=pool))
    as_read, before = source.read(source.guessed())
    plan, after = corrected(source, as_read, before)
    assert len(plan.columns) < len(as_read.columns)
    assert after.ids.tolist() == read_labeled(rows, plan).ids.tolist() != before.ids.tolist()
