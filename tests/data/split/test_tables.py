import io
import json
from collections import Counter
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from reading import read_training
from typer.testing import CliRunner

from everyclass.cli import app
from everyclass.data.scoring import read_labeled
from everyclass.data.split.settings import SplitSettings
from everyclass.data.split.writing import write_split
from everyclass.errors import InputError
from everyclass.settings import ReadOptions

SMALL = {"imbalance": 2, "labeled_rows": 2, "unlabeled_rows": 2, "val_rows": 1}


def png(shade):
    Image.new("L", (4, 4), shade).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def tree(root, classes, files, suffix=".png"):
    for name in classes:
        (root / name).mkdir(parents=True)
        for number in range(files):
            content = png(number) if suffix != ".txt" else b"a few words on day %d" % number
            (root / name / f"{name}_{number}{suffix}").write_bytes(content)


def frame(rows=60, seed=0):
    """Sorted by class, as many data sets are."""
    codes = np.repeat([0, 1, 2], rows)
    spot = 4 * codes + np.random.default_rng(seed).standard_normal(len(codes))
    return pd.DataFrame({"x": spot, "label": np.array(["a", "b", "c"])[codes]})


def as_fit_reads(folder):
    plan, rows = read_training(folder / "train.parquet", need_features=False)
    beside = read_labeled(folder / "val.parquet", plan)
    assert rows.rejected == beside.rejected == 0
    return {column.name: column.kind for column in plan.columns}


def test_the_command_and_then_fit_from_another_folder(tmp_path, run, monkeypatch):
    (tmp_path / "data").mkdir()
    for name, part in (("train", frame(100)), ("test", frame(7, seed=1))):
        part.rename(columns={"label": "kind"}).to_csv(tmp_path / f"data/{name}.csv", index=False)
    done = run(
        "split", "data", "--out", "lt", "--label", "kind", "--imbalance", 4, "--labeled-rows", 40
    )
    assert done.returncode == 0, done.stderr
    assert [line.split() for line in done.stdout.splitlines()[2:] if line.strip()] == [
        ["a", "40", "50", "10", "7"],
        ["b", "20", "25", "10", "7"],
        ["c", "10", "12", "10", "7"],
        ["all", "70", "87", "30", "21"],
    ]
    assert "fit lt/train.parquet --val lt/val.parquet --test lt/test.parquet" in done.stderr
    again = run("split", "data", "--out", "lt")
    assert again.returncode == 2 and "--overwrite" in again.stderr

    monkeypatch.chdir(tmp_path / "data")
    line = "fit ../lt/train.parquet --val ../lt/val.parquet --test ../lt/test.parquet --out model"
    quick = "--method posthoc --learner linear --json"
    record = json.loads(CliRunner().invoke(app, f"{line} {quick}", catch_exceptions=False).stdout)
    assert (record["rows"]["labeled"], record["rows"]["unlabeled"]) == (70, 87)
    assert record["test"]["objective"]["value"] > 0.7


def test_rows_keep_their_labels_across_chunks_and_none_is_in_two_parts(tmp_path, cut):
    source = frame(30_000)
    source.loc[::9, "label"] = None
    source.to_parquet(tmp_path / "a.parquet")
    made, parts = cut(
        tmp_path / "a.parquet", imbalance=4, labeled_rows=100, unlabeled_rows=400, val_rows=5
    )
    truth, rows = dict(source.to_numpy()), parts["train"] + parts["val"]
    assert len({row["x"] for row in rows}) == len(rows) and set(parts) == {"train", "val"}
    assert all(row["label"] in (None, truth[row["x"]]) for row in rows)
    pool = Counter(truth[row["x"]] for row in parts["train"] if row["label"] is None)
    assert pool == {"a": 400, "b": 200, "c": 100}
    assert Counter(row["label"] for row in parts["val"]) == {"a": 5, "b": 5, "c": 5}
    assert "left out 10,000 rows without a label" in made.notes[0]


def test_columns_that_give_the_label_away_are_left_out(tmp_path, cut):
    source = frame()
    source.assign(
        serial=source.index,
        file=[f"my {name} file no {row}.txt" for row, name in source["label"].items()],
        key=[f"{name}_{row}" for row, name in source["label"].items()],
        code=source.index // 60,
        coarse_label=source.index // 120,
        has_wings=source.index // 120,
    ).to_csv(tmp_path / "a.csv", index=False)
    made, parts = cut(tmp_path / "a.csv")
    assert list(parts["train"][0]) == ["x", "label", "has_wings"]
    assert any("'code': a copy of the label" in note for note in made.notes)


def test_a_guess_about_the_labels_stops_and_can_be_overruled(tmp_path, cut):
    source = frame().replace({"a": "-1", "b": "0", "c": "1"})
    source.to_csv(data := tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match=r"--unlabeled-mark -1.*--classes"):
        cut(data)
    assert list(cut(data, unlabeled_mark="-1")[0].counts) == ["0", "1"]
    assert list(cut(data, classes="-1,0,1")[0].counts) == ["-1", "0", "1"]
    with pytest.raises(InputError, match="--classes from 2 to 2"):
        cut(data, unlabeled_mark="-1", classes="1")


def test_a_test_set_without_labels_is_passed_over_and_one_with_others_is_refused(tmp_path, cut):
    (data := tmp_path / "data").mkdir()
    frame().to_csv(data / "train.csv", index=False)
    frame(5).assign(label=None).to_csv(data / "test.csv", index=False)
    frame(5).to_csv(data / "val.csv", index=False)
    assert len(cut(data)[1]["test"]) == 15
    frame(5).assign(label="other").to_csv(data / "test.csv", index=False)
    with pytest.raises(InputError, match="none of the classes"):
        cut(data)


def test_a_column_may_change_its_type_between_chunks(tmp_path, cut):
    (data := tmp_path / "data").mkdir()
    shards = frame().assign(size=None), frame(seed=1).assign(size=np.arange(180) % 7)
    for number, shard in enumerate([*shards, shards[1].assign(size="2.5")]):
        shard.to_parquet(data / f"train-{number}-of-3.parquet")
    shards[1].to_parquet(data / "test.parquet")
    assert {row["size"] for row in cut(data)[1]["train"]} == {None, 2.5, *range(7)}


def test_another_column_named_label_is_renamed(tmp_path, cut):
    frame().rename(columns={"x": "Label", "label": "y"}).to_csv(tmp_path / "a.csv", index=False)
    assert list(cut(tmp_path / "a.csv", label="y")[1]["val"][0]) == ["input_Label", "label"]


def test_the_reading_flags_are_not_needed_again(tmp_path):
    lines = [f"1,{100 + row % 3};01/02/{2000 + row};{row % 2}" for row in range(10)]
    (tmp_path / "a.csv").write_text("\n".join(["size;day;label", *lines]))
    options = ReadOptions(decimal="comma", date_order="dmy")
    write_split(
        str(tmp_path / "a.csv"), str(tmp_path / "out"), SplitSettings(**SMALL), options=options
    )
    rows = pq.read_table(tmp_path / "out/train.parquet").to_pylist()
    assert {row["size"] for row in rows} <= {1.1, 1.101, 1.102}
    assert all(row["day"] == datetime(row["day"].year, 2, 1) for row in rows)
    assert as_fit_reads(tmp_path / "out") == {"size": "number", "day": "date"}


def test_numbers_declared_as_categories_stay_categories(tmp_path, cut):
    frame().assign(zone=pd.Categorical(np.arange(180) % 4)).to_feather(tmp_path / "a.feather")
    cut(tmp_path / "a.feather")
    assert as_fit_reads(tmp_path / "out") == {"x": "number", "zone": "category"}


def test_an_imagenet_folder(tmp_path, cut, monkeypatch):
    names = ["n0144", "n0153", "n0160", "n0201"]
    tree(tmp_path / "imagenet/train", names, 5, ".JPEG")
    tree(tmp_path / "imagenet/val", names, 2, ".JPEG")
    tree(tmp_path / "imagenet", ["test"], 2, ".JPEG")
    monkeypatch.chdir(tmp_path)
    made, parts = cut("imagenet", recipe="imagenet100", classes=3, **SMALL)
    assert list(made.counts) == names[:3] and len(parts["test"]) == 6
    for part, source in (("train", "train"), ("val", "train"), ("test", "val")):
        for row in parts[part]:
            path = Path(row.pop("image"))
            assert path.is_file() and path.parents[1] == tmp_path / "imagenet" / source
            assert row in ({"label": None}, {"label": path.parent.name})
    assert as_fit_reads(tmp_path / "out") == {"image": "image"}
    with pytest.raises(InputError, match="has 4 classes, and 100 are asked for"):
        cut("imagenet", recipe="imagenet100")


def test_a_folder_of_texts_in_which_train_is_a_class(tmp_path, cut):
    tree(tmp_path / "texts", ["bus", "train", "unsup"], 5, ".txt")
    made, parts = cut(tmp_path / "texts", recipe="imdb10", **SMALL)
    assert list(made.counts) == ["bus", "train"] and set(parts) == {"train", "val"}
    assert as_fit_reads(tmp_path / "out") == {"text": "text"}


def test_paths_in_a_table_still_lead_to_their_images(tmp_path, cut):
    tree(tmp_path / "set", ["a", "b"], 5)
    lines = [f"{name}\\{name}_{number}.png,{name}" for name in "ab" for number in range(5)]
    (tmp_path / "set/list.csv").write_text("\n".join(["photo,label", *lines]))
    cut(tmp_path / "set/list.csv", **SMALL)
    assert as_fit_reads(tmp_path / "out") == {"photo": "image"}


def test_hugging_face_shards_lose_the_file_names_beside_their_bytes(tmp_path, cut):
    (tmp_path / "data").mkdir()
    for code, name in enumerate(["train-00000-of-00002", "train-00001-of-00002", "test"]):
        images = [{"bytes": png(10 * code + n), "path": f"{code % 2}/{n}.png"} for n in range(5)]
        table = pa.table({"img": images, "label": [code % 2] * 5})
        pq.write_table(table, tmp_path / f"data/{name}.parquet")
    made, parts = cut(tmp_path / "data", **SMALL)
    assert made.counts == {"0": (2, 2, 1, 5), "1": (1, 1, 1, 0)}
    assert {row["img"]["path"] for part in parts.values() for row in part} == {None}
    assert as_fit_reads(tmp_path / "out") == {"img": "image"}


def test_the_dbpedia_recipe_leaves_out_the_title(tmp_path, cut):
    frame().assign(title=["a", "b"] * 90).to_csv(tmp_path / "a.csv", index=False)
    assert list(cut(tmp_path / "a.csv", recipe="dbpedia14", **SMALL)[1]["val"][0]) == ["x", "label"]


def test_overwriting_loses_nothing_but_the_earlier_split(tmp_path, cut):
    (data := tmp_path / "data").mkdir()
    frame().to_parquet(data / "train.parquet")
    frame(5).to_parquet(data / "test.parquet")
    before = cut(data)[1]
    with pytest.raises(InputError, match="at most --labeled"):
        cut(data, labeled_rows=1000)
    with pytest.raises(InputError, match="would overwrite the input"):
        cut(tmp_path / "out/val.parquet")
    with pytest.raises(InputError, match="inside the data"):
        cut(tmp_path)
    assert {f.stem: pq.read_table(f).to_pylist() for f in (tmp_path / "out").iterdir()} == before

    assert set(cut(data / "train.parquet")[1]) == {"train", "val"}
    frame(5).to_parquet(tmp_path / "out/test.parquet")
    made, parts = cut(data / "train.parquet")
    assert "test" in parts and "not part of this split" in made.notes[-1]
