"""Folders and columns of files, read as `inspect` reads them: with no encoder."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from reading import read_training

from everyclass.data.scoring import read_batches, read_labeled
from everyclass.errors import InputError
from everyclass.io import folders
from everyclass.io.formats import open_table
from everyclass.io.table import Expected, without_cells
from everyclass.settings import ReadOptions

Image.new("RGB", (4, 4)).save(_file := io.BytesIO(), "PNG")
PNG = _file.getvalue()


@pytest.fixture
def tree(tmp_path):
    def make(*names, content=PNG):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)
        return tmp_path / names[0].split("/")[0]

    return make


def inspect(data, **keywords):
    return read_training(data, need_features=False, **keywords)


def kept(data, plan, name):
    return [cell for batch in read_batches(data, plan) for cell in batch.kept[name].to_pylist()]


def test_subfolders_are_classes_and_loose_files_are_unlabeled(tree):
    root = tree("p/cat/10.png", "p/cat/2.png", "p/dog/old/bare", "p/loose.png", "p/.git/a.png")
    tree("p/cat/Thumbs.db", "p/cat/list.xml", content=b"<a/>")
    (root / "cat/loop").symlink_to(root)
    plan, data = inspect(root)
    assert (plan.classes, data.labels.tolist()) == (("cat", "dog"), [0, 0, 1, -1])
    assert "1 other file is passed over: 'cat/list.xml'" in data.warnings[0]
    assert kept(root, plan, "file") == ["cat/2.png", "cat/10.png", "dog/old/bare", "loose.png"]
    assert kept(root / "loose.png", plan, "file") == ["loose.png"]


def test_many_files_of_another_kind_stop_a_fit_unless_they_are_captions(tree):
    root = tree(*(f"p/{name}/{at}.png" for name in "ab" for at in range(15)))
    tree(*(f"p/{name}/{at}.xml" for name in "ab" for at in range(15)), content=b"<a/>")
    (warning,) = inspect(root)[1].warnings
    assert without_cells(warning).endswith("30 other files are passed over.")
    tree(*(f"p/a/scan-{at}.pdf" for at in range(21)), content=b"%PDF-")
    with pytest.raises(InputError, match=r"30 image files and 21 others.*'a/scan-0\.pdf'"):
        inspect(root)


def test_a_pool_inside_the_folder_is_no_class(tree):
    root = tree("p/a/1.png", "p/b/1.png", "p/more/1.png")
    plan, data = inspect(root, unlabeled=root / "more")
    assert (plan.classes, data.labels.tolist()) == (("a", "b"), [0, 1, -1])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["p/train/a/1.png", "p/test/a/1.png"], r"parts of a data set.*p.train"),
        (["p/1.png", "p/2.png"], "has no subfolders of image files"),
        (["p/a/1.png"], "only the subfolder 'a'"),
        (["p/.hidden"], "holds no Parquet files, images or text files"),
    ],
)
def test_folders_that_are_not_one_per_class(tree, names, message):
    with pytest.raises(InputError, match=message):
        inspect(tree(*names))


def test_an_empty_class_folder_is_named(tree):
    root = tree("in/cat/a.png", "in/dog/b.png", "in/more/c.png")
    for name in ("owl", ".git"):
        (root / name).mkdir()
    warnings = inspect(root, unlabeled=root / "more")[1].warnings
    assert [w for w in warnings if "no image files in 'owl', so" in w]


def test_a_class_of_broken_files_is_dropped_and_named(tree):
    root = tree("p/a/1.png", "p/c/1.png")
    tree("p/b/1.png", content=b"")
    plan, data = inspect(root)
    assert (plan.classes, data.labels.tolist(), data.rejected) == (("a", "c"), [0, 1], 1)
    assert "no row of 'b' can be used" in data.warnings[1]
    tree("p/c/1.png", content=PNG[:45])
    with pytest.raises(InputError, match=r"fewer than two classes.*'c/1.png'"):
        inspect(root)


def test_broken_files_are_counted_over_the_whole_stream(tree, monkeypatch):
    monkeypatch.setattr(folders, "_FILES_PER_CHUNK", 2)
    root = tree("p/a/1.png", "p/b/1.png")
    tree("p/a/0.png", "p/b/2.png", "p/b/3.png", content=b"junk")
    batches = list(read_batches(root, inspect(root)[0]))
    assert [b.unreadable.tolist() for b in batches] == [[True, False], [False, True], [True]]
    (warning,) = [warning for batch in batches for warning in batch.rows.warnings]
    assert "not in a known image format: 3." in warning


def test_text_files_in_several_encodings(tree):
    root = tree("t/a/1.txt", content="Grüße\r\n".encode("utf-8-sig"))
    tree("t/a/2.txt", content="Grüße\n".encode("utf-16"))
    tree("t/b/10442", content="Grüße\n".encode("cp1252"))
    table = open_table(root, ReadOptions(), Expected())
    assert table.first_chunk.columns[1].to_pylist() == ["Grüße\n"] * 3
    plan, data = inspect(root)
    assert (plan.columns[0].kind, data.labels.tolist()) == ("text", [0, 0, 1])
    with pytest.raises(InputError, match="holds image files, but the model reads text"):
        read_batches(tree("p/1.png"), plan)


def test_paths_start_at_the_table_and_each_fault_has_its_reason(tree, write):
    tree("img/1.png", "img/2.png")
    table = write("photo,label\nimg/1.png,a\nimg\\2.png,b\nimg/3.png,b\n,a\nhttps://x/4.png,a\n")
    plan, data = inspect(table)
    assert (plan.columns[0].kind, data.labels.tolist(), data.rejected) == ("image", [0, 1], 3)
    assert kept(table, plan, "reason") == [
        None,
        None,
        f"not found from the folder {table.parent}",
        "missing",
        "web addresses, which are not downloaded",
    ]


def test_an_empty_image_cell_is_only_missing_beside_other_columns(tree, write):
    tree("img/1.png")
    _, data = inspect(write("photo,x,label\nimg/1.png,1,a\n,2,b\n"))
    assert_array_equal(data.inputs, [[0, 1], [np.nan, 2]])


def test_names_of_absent_files_are_left_out(write):
    plan, data = inspect(write("photo,x,label\n1.jpg,5,a\n2.jpg,3,b\n3.jpg,3,b\n"))
    assert plan.feature_names == ("x",)
    assert "image files that are not found" in data.warnings[0]


def test_folders_and_tables_stand_in_for_each_other(tree, write):
    root = tree("p/a/1.png", "p/b/1.png")
    table = write("n,path,label\n7,p/b/1.png,b\n7,p/a/1.png,a\n")
    assert read_labeled(table, inspect(root)[0]).labels.tolist() == [1, 0]
    assert read_labeled(root, inspect(table)[0]).labels.tolist() == [0, 1]
    assert inspect(root, unlabeled=table)[1].labels.tolist() == [0, 1, -1, -1]
    assert inspect(table, unlabeled=root)[1].labels.tolist() == [1, 0, -1, -1]


def test_pictures_from_python():
    pictures = [Image.new("RGB", (5, 5)), Image.new("CMYK", (9, 5))]
    structs = pl.DataFrame({"x": [{"bytes": PNG, "path": "a.png"}] * 2, "tags": [["a"], []]})
    pixels = np.zeros((2, 8, 8, 3), np.uint8)
    for data in (pictures, pd.DataFrame({"x": pictures}), pixels, structs, pl.Series([PNG] * 2)):
        plan, read = inspect(data, label=["a", "b"])
        assert (plan.columns[0].kind, read.labels.tolist()) == ("image", [0, 1])


def test_large_parquet_cells_come_a_few_at_a_time(tmp_path):
    random = np.random.default_rng(0)
    pd.DataFrame({"x": [random.bytes(1 << 20) for _ in range(70)]}).to_parquet(tmp_path / "t")
    sizes = [len(chunk) for chunk in open_table(tmp_path / "t", ReadOptions(), Expected()).chunks()]
    assert (sum(sizes), max(sizes) <= 32) == (70, True)


def test_inspect_loads_no_encoder(tree):
    code = (
        "import atexit, sys; from everyclass.cli import main\n"
        "atexit.register(lambda: print({'torch', 'huggingface_hub'} & set(sys.modules))); main()"
    )
    line = [sys.executable, "-c", code, "inspect", tree("p/a/1.png", "p/b/1.png")]
    shown = subprocess.run(line, capture_output=True, text=True).stdout
    assert "Read 1 image column: 'image'." in shown
    assert shown.endswith("set()\n")
