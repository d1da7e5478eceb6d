"""A damaged file gives a result or an InputError. FUZZ_ROUNDS=3000 looks for longer."""

import gzip
import io
import json
import os
import random
import zipfile
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from reading import read_training

from everyclass.data.goal_request import read_costs
from everyclass.data.scoring import read_batches, read_labeled
from everyclass.errors import InputError
from everyclass.io.writing import write_predictions

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 20))
FRAME = pd.DataFrame(
    {
        "x": [1.5, -2, None, 4],
        "day": ["2024-01-31", "2024-02-01", None, "2023-05-06"],
        "town": ["Ås", "Bath", "Bath", None],
        "vector": [[1.5, 2], [0, 1], None, [3, 4]],
        "label": ["a", "b", None, "a"],
    }
)
SPLICES = [*map(str.encode, ',;"\n\0\t []{}\\'), b"\xff", b"\r", b"\xef\xbb\xbf", b"[" * 3000]
CELLS = [
    *(
        "",
        "inf",
        "-",
        "1,234",
        "1.234,5",
        "1e999",
        "9" * 400,
        "9" * 5000,
        "٣",
        "²",
        "$",
        "(5)",
        "5 kg",
    ),
    *("1/2/2024", "31/31/24", "0000-00-00", "9999-12-31 23:59+14:00", "1 Jan 0001", "99:59"),
    *("999999 days 99:99:99", "[]", "[1, ...]", "[1e999, 2]", "a.png", "~x/y.jpg", "\ud800", "\0"),
    *(None, True, -1, 2**70, 1e308, float("nan"), [], [[]], [None], ["a", 1], {}, {"a": {"b": 1}}),
]


def saved(save):
    save(content := io.BytesIO())
    return content.getvalue()


def spliced(content, rng):
    for _ in range(rng.randint(1, 3)):
        at, removed = rng.randrange(len(content) + 1), rng.choice([0, 1, 1, 2, 6])
        inserted = rng.choice(
            [rng.choice(SPLICES), rng.randbytes(removed), b"%d" % rng.randrange(10**removed)]
        )
        content = content[:at] + inserted + content[at + removed :]
    return content


def spliced_inside(content, rng):
    """A zip's checksums would catch any damage from outside."""
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(new := io.BytesIO(), "w") as copy,
    ):
        chosen = rng.choice([*old.namelist(), *["xl/worksheets/sheet1.xml"] * 20])
        for name in old.namelist():
            copy.writestr(name, spliced(old.read(name), rng) if name == chosen else old.read(name))
    return new.getvalue()


def with_odd_cells(rng):
    rows = FRAME.to_dict("records")
    for _ in range(rng.randint(1, 3)):
        name, cell = rng.choice(FRAME.columns), rng.choice(CELLS)
        for row in rng.sample(rows, rng.choice([1, 4])):
            row[name] = cell
    return rows


WORKBOOK = saved(lambda file: FRAME.to_excel(file, index=False))
FILES = {
    "csv": FRAME.to_csv(index=False).encode(),
    "r": FRAME.to_csv(sep=" ", index_label=False, quoting=2).encode(),
    "utf-16": FRAME.to_csv(sep="\t").encode("utf-16"),
    "json lines": FRAME.to_json(orient="records", lines=True).encode(),
    "json": FRAME.to_json(orient="records").encode(),
    "gzip": gzip.compress(FRAME.to_csv().encode(), mtime=0),
    "parquet": FRAME.to_parquet(compression=None),
    "feather": saved(lambda file: FRAME.to_feather(file, compression="uncompressed")),
    "npy": saved(lambda file: np.save(file, [[0.5, 1], [2.5, 0]])),
    "xlsx": WORKBOOK,
}
MAKERS = {name: lambda rng, file=file: spliced(file, rng) for name, file in FILES.items()} | {
    "inside xlsx": lambda rng: spliced_inside(WORKBOOK, rng),
    "cells": with_odd_cells,
    "cells in csv": lambda rng: (
        pd.DataFrame(with_odd_cells(rng), dtype=object).to_csv().encode(errors="replace")
    ),
    "cells in json": lambda rng: json.dumps(with_odd_cells(rng)).encode(),
}


def train(source):
    plan, data = read_training(source, need_features=False)
    assert data.inputs.shape == (len(data.labels), len(plan.categories))
    assert not np.isinf(data.inputs).any()
    assert set(data.labels) - {-1} == set(range(len(plan.classes)))


@pytest.mark.parametrize("kind", FILES)
def test_each_file_is_read_before_it_is_damaged(write, kind):
    plan, data = read_training(write(FILES[kind]))
    x = data.inputs[:, 0]
    if kind == "npy":
        assert (plan.classes, x.tolist()) == (("0", "1"), [0.5, 2.5])
    else:
        assert (plan.classes, data.labels.tolist()) == (("a", "b"), [0, 1, -1, 0])
        np.testing.assert_array_equal(x, FRAME["x"])


@pytest.mark.parametrize("kind", MAKERS)
def test_damaged_input_gives_a_result_or_an_input_error(write, tmp_path, kind):
    plan, _ = read_training(FRAME)

    def predict(source):
        batches = read_batches(source, plan, keep=["town", "x"])
        chunks = ((b.kept, b.rows.labels, np.ones((len(b.rows), 2))) for b in batches)
        out = tmp_path / rng.choice(["o.csv", "o.json", "o.parquet"])
        assert write_predictions(out, plan.classes, chunks) > 0

    uses = {
        "train": train,
        "predict": predict,
        "evaluate": lambda file: read_labeled(file, plan),
        "costs": lambda file: read_costs(file, plan.classes),
    }
    results = Counter()
    for seed in range(ROUNDS):
        made = MAKERS[kind](rng := random.Random(seed))
        source = write(made) if isinstance(made, bytes) else made
        for name, use in uses.items():
            try:
                use(source)
                results[name] += 1
            except InputError:
                pass
            except BaseException as error:
                error.add_note(f"The seed was {seed}.")
                raise
    # Refusing everything is no pass, unless a checksum or a strict syntax shows any damage.
    if kind not in ("json", "gzip", "parquet", "feather", "npy", "xlsx"):
        assert min(results[name] for name in ("train", "predict", "evaluate")) >= ROUNDS / 5
