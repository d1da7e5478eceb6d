import io
import pickle
import struct
import tarfile
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from everyclass.data.split.cifar import load_record
from everyclass.errors import InputError

FOLDERS = {
    (10, "python"): "cifar-10-batches-py",
    (10, "binary"): "cifar-10-batches-bin",
    (100, "python"): "cifar-100-python",
    (100, "binary"): "cifar-100-binary",
}
SMALL = {"imbalance": 2, "labeled_rows": 2, "unlabeled_rows": 2, "val_rows": 1}


def python_2(value):
    """The opcodes of Python 2's protocol 2, where text and pixels are both `str`."""
    if isinstance(value, str | bytes):
        raw = value.encode() if isinstance(value, str) else value
        return (b"U%c" % len(raw) if len(raw) < 256 else b"T" + struct.pack("<i", len(raw))) + raw
    if isinstance(value, int):
        return b"J" + struct.pack("<i", value)
    if isinstance(value, list):
        return b"](" + b"".join(map(python_2, value)) + b"e"
    if isinstance(value, dict):
        return b"\x80\x02}(" + b"".join(python_2(k) + python_2(v) for k, v in value.items()) + b"u."
    empty = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN" + 2 * python_2(-1) + b"K\x00tb"
    shape = b"".join(map(python_2, value.shape)) + b"\x86"
    return empty + b"(K\x01" + shape + dtype + b"\x89" + python_2(value.tobytes()) + b"tb"


def names_of(classes):
    return [f"thing_{classes - code:03}" for code in range(classes)]  # against the alphabet


def picture(number):
    """Red tells the image, green the row and blue the column."""
    rows, columns = np.indices((32, 32))
    return np.stack([np.full((32, 32), number % 200), rows, columns + 40 * (number // 200)], 2)


def files_of(classes, version):
    def batch(numbers):
        labels = [number % classes for number in numbers]
        pixels = np.array([picture(n).transpose(2, 0, 1).ravel() for n in numbers], np.uint8)
        coarse = [label // 5 for label in labels]
        if version == "binary":
            ahead = [labels] if classes == 10 else [coarse, labels]
            return np.column_stack([*ahead, pixels]).astype(np.uint8).tobytes()
        named = {"coarse_labels": coarse, "fine_labels": labels}
        return python_2(
            {"batch_label": "a batch", "data": pixels, "filenames": [f"{n}.png" for n in numbers]}
            | ({"labels": labels} if classes == 10 else named)
        )

    names, coarse_names = names_of(classes), [f"group_{code}" for code in range(20)]
    if classes == 10:
        files = {f"data_batch_{n + 1}": batch(range(10 * n, 10 * n + 10)) for n in (3, 2, 1, 4, 0)}
        files["test_batch"] = batch(range(50, 60))
    else:
        files = {"train": batch(range(500)), "test": batch(range(500, 600))}
    if version == "binary":
        files = {f"{name}.bin": content for name, content in files.items()}
        lists = {"fine_label_names.txt": names, "coarse_label_names.txt": coarse_names}
        lists = {"batches.meta.txt": [*names, ""]} if classes == 10 else lists
        return files | {name: "\n".join([*lines, ""]).encode() for name, lines in lists.items()}
    if classes == 10:
        meta = {"num_cases_per_batch": 10, "label_names": names, "num_vis": 3072}
        return files | {"readme.html": b"<p>", "batches.meta": python_2(meta)}
    meta = {"fine_label_names": names, "coarse_label_names": coarse_names}
    return files | {"file.txt~": b"", "meta": python_2(meta)}


def pack(path, folder, files):
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return path


def number_of(row):
    pixels = np.asarray(Image.open(io.BytesIO(row["image"])), dtype=int)
    number = pixels[0, 0, 0] + 200 * (pixels[0, 0, 2] // 40)
    assert (pixels == picture(number)).all()
    return number


@pytest.mark.parametrize("classes", [10, 100])
def test_every_form_gives_the_same_split_with_exact_pixels_and_labels(tmp_path, cut, classes):
    results = []
    for version in ("python", "binary"):
        folder, files = FOLDERS[classes, version], files_of(classes, version)
        (unpacked := tmp_path / version / folder).mkdir(parents=True)
        for name, content in files.items():
            (unpacked / name).write_bytes(content)
        archive = pack(tmp_path / f"{version}.tar.gz", folder, files)
        results += [cut(source, **SMALL) for source in (archive, unpacked, unpacked.parent)]
    assert all(result == results[0] for result in results)

    (made, parts), names = results[0], names_of(classes)
    assert list(made.counts) == names
    assert (made.counts[names[0]], made.counts[names[-1]]) == ((2, 2, 1, 1), (1, 1, 1, 1))
    rows = [row for part in parts.values() for row in part]
    assert len({number_of(row) for row in rows}) == len(rows)
    assert all(row["label"] in (None, names[number_of(row) % classes]) for row in rows)
    pool = Counter(number_of(row) % classes for row in parts["train"] if row["label"] is None)
    assert [pool[code] for code in range(classes)] == [2] + [1] * (classes - 1)
    assert min(map(number_of, parts["test"])) == 5 * classes and list(rows[0]) == ["image", "label"]


@pytest.mark.filterwarnings("ignore:numpy.core", "ignore:dtype")
def test_pickles_are_read_as_numpy_reads_them():
    pixels = np.arange(600).astype(np.uint8).reshape(2, 300)
    old = python_2({"data": pixels})
    assert (pickle.loads(old, encoding="bytes")[b"data"] == pixels).all()
    resaved = [pickle.dumps({"data": np.asfortranarray(pixels)}, protocol) for protocol in (2, 4)]
    assert all((load_record(one)["data"] == pixels).all() for one in (old, *resaved))


def test_a_pickle_runs_nothing_and_no_member_is_written_to_disk(tmp_path, cut):
    files = files_of(10, "python")
    (tmp_path / "in").mkdir()
    cut(pack(tmp_path / "in/a.tar.gz", tmp_path / "unpacked", files), **SMALL)
    files["data_batch_2"] = b"cos\nmkdir\n(V%b\ntR." % bytes(tmp_path / "ran")
    with pytest.raises(InputError, match=r"data_batch_2 in .*asks to run os\.mkdir"):
        cut(pack(tmp_path / "in/b.tar.gz", "cifar", files), **SMALL)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]


@pytest.mark.parametrize(
    ("version", "file", "spoil", "message"),
    [
        ("python", "data_batch_3", None, "lacks 'data_batch_3'"),
        ("python", "batches.meta", None, "not the python or binary version"),
        ("python", "test_batch", lambda content: content[:9000], "test_batch in .*no pickle"),
        ("python", "test_batch", lambda _: python_2({"labels": [1]}), "no entry 'data'"),
        ("binary", "test_batch.bin", lambda content: content[:-1], "middle of an image"),
        ("binary", "test_batch.bin", lambda content: b"\x0a" + content[1:], "beyond the 10"),
    ],
)
def test_damaged_files_are_named(tmp_path, cut, version, file, spoil, message):
    files = files_of(10, version)
    content = files.pop(file)
    files |= {file: spoil(content)} if spoil else {}
    with pytest.raises(InputError, match=message):
        cut(pack(tmp_path / "a.tar.gz", "cifar", files), **SMALL)


def test_a_download_that_was_cut_off(tmp_path, cut):
    archive = pack(tmp_path / "a.tar.gz", "cifar", files_of(100, "binary"))
    archive.write_bytes(archive.read_bytes()[:-1000])
    with pytest.raises(InputError, match=r"Cannot read .*a\.tar\.gz"):
        cut(archive, **SMALL)
