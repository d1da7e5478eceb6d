"""CPU time and peak memory of `suggest`, `audit` and `sample` on a million rows, beside `predict`.

The model is linear, the quickest to predict with, so that picking weighs as much as it can.
"""

import harness  # isort: skip

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from processes import measure
from pyarrow.parquet import ParquetWriter, write_table

PART = 50_000  # written one at a time, since a command's peak memory starts from this script's


def table(rows, random, is_labeled=False):
    codes = random.choice(3, rows, p=[0.81, 0.16, 0.03])
    points = 2.5 * np.eye(10)[:, codes] + random.standard_normal((10, rows))
    labels = pa.array(codes, mask=np.full(rows, not is_labeled))
    return pa.table([*points, labels], [*"abcdefghij", "label"])


def main():
    found, random = [], np.random.default_rng(0)
    with TemporaryDirectory() as scratch:
        model, pool, out = (Path(scratch) / name for name in ("model", "pool.parquet", "out.csv"))
        write_table(labeled := table(500, random, is_labeled=True), pool)
        quick = "--learner", "linear", "--method", "posthoc"
        measure("-m", "everyclass", "fit", pool, "--out", model, *quick)
        for rows in (250_000, 1_000_000):
            with ParquetWriter(pool, labeled.schema) as writer:
                for _ in range(rows // PART):
                    writer.write_table(table(PART, random))
                writer.write_table(labeled)
            for command in ("predict", "suggest", "audit", "sample"):
                inputs, before = [pool] if command == "sample" else [model, pool], os.times()
                used = measure("-m", "everyclass", command, *inputs, "--out", out, "--overwrite")
                seconds = sum(os.times()[2:4]) - sum(before[2:4])
                found.append([f"{rows:,}", command, f"{seconds:.1f}", f"{used.megabytes:.0f}"])
    harness.print_table(["rows", "command", "CPU s", "peak MB"], found)


if __name__ == "__main__":
    main()
