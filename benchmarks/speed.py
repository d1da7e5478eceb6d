"""A whole `everyclass fit` beside a script that self-trains a forest, and under time limits."""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

from processes import measure

PEER = """
import sys, pandas
from sklearn.ensemble import RandomForestClassifier
from sklearn.semi_supervised import SelfTrainingClassifier
rows = pandas.read_parquet(sys.argv[1])
labels = rows.pop("label").astype("category").cat.codes
forest = RandomForestClassifier(100, class_weight="balanced", random_state=0)
SelfTrainingClassifier(forest, max_iter=5).fit(rows, labels)
"""


def seconds(*arguments):
    """On the clock, and of CPU, which a busy machine distorts less."""
    before = sum(os.times()[2:4])
    return measure(*arguments).seconds, sum(os.times()[2:4]) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="a Parquet table of numbers, with null labels")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--limits", type=float, nargs="*", default=[])
    parser.add_argument("--flags", default="", help="more flags for fit, in one string")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        fit = ["-m", "everyclass", "fit", arguments.train, "--out", folder, "--overwrite"]
        fit += arguments.flags.split()
        pairs = [
            (seconds(*fit), seconds("-c", PEER, arguments.train)) for _ in range(arguments.repeats)
        ]
        for at, kind in enumerate(("clock", "CPU") if pairs else ()):
            ours, peer = (statistics.median(pair[side][at] for pair in pairs) for side in (0, 1))
            print(f"{kind}: fit {ours:.1f} s, peer {peer:.1f} s, ratio {ours / peer:.2f}")
        for limit in arguments.limits:
            took = measure(*fit, "--time-limit", limit).seconds
            print(f"limit {limit:g} s, took {took:.1f} s, ratio {took / limit:.2f}")
            sys.stdout.flush()


if __name__ == "__main__":
    main()
