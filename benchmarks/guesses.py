"""What acting on a guess costs on clean data, where no fit may stop, regroup or lose a column.

Each task is cut with its long tail and with 120 labels, with its pool and without, and is read and
corrected as `fit` does it. Nothing is trained. Texts go through tfidf and an image is a vector of
its 8 by 8 pixels, unless --encoders asks for the default encoders.
"""

import argparse
import io
from pathlib import Path

import numpy as np
import pandas as pd
import public_data
import tasks
from PIL import Image

from everyclass import InputError
from everyclass.data.correcting import corrected, corrected_validation
from everyclass.data.scoring import read_labeled
from everyclass.data.training import TrainingData
from everyclass.settings import DataSettings, Settings


def as_pixels(rows):
    def pixels(png):
        return np.asarray(Image.open(io.BytesIO(png)).resize((8, 8)), dtype=float).ravel() / 255

    return rows.assign(image=rows["image"].map(pixels)) if "image" in rows else rows


def actions(train, val=None, encoders=False):
    """All that the guesses did to these rows, in words."""
    if not encoders:
        train, val = as_pixels(train), None if val is None else as_pixels(val)
    settings = Settings(encoder="tfidf" if "text" in train and not encoders else None)
    try:
        source = TrainingData(train, DataSettings())
        plan, data = source.read(source.equipped(source.guessed(), settings))
        plan, data = corrected(source, plan, data, val is not None)
        found = [finding["cause"] for finding in data.findings]
        if val is not None:
            validation = corrected_validation(source, plan, data, read_labeled(val, plan))
            found += [finding["cause"] for finding in validation.findings]
            found += [one for one in validation.warnings if one.startswith("Left out")]
    except InputError as error:
        return [f"stopped: {error}"]
    # A column with one value in all rows was never a feature.
    lost = [one for one in plan.left_out if one.reason != "constant"]
    return found + [f"left out {one.name}: {one.reason}" for one in lost]


def cuts(arguments):
    for folder in arguments.folders:
        yield folder.name, {path.stem: pd.read_parquet(path) for path in folder.glob("*.parquet")}
    for name in arguments.tasks or (() if arguments.folders else tasks.TASKS):
        for labels in (None, 120):
            for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
                parts = tasks.cut(name, seed, labels, arguments.data)
                yield f"{name}, {labels or 'long tail'}, seed {seed}", parts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help="by default, all")
    parser.add_argument("--folders", nargs="+", type=Path, default=[], help="tasks cut already")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--most-pool", type=int, metavar="N", help="keep this many of the pool")
    parser.add_argument("--encoders", action="store_true")
    parser.add_argument("--data", type=Path, default=public_data.FOLDER, metavar="FOLDER")
    arguments, counts = parser.parse_args(), []
    for name, parts in cuts(arguments):
        train = tasks.thinned(parts, arguments.most_pool)["train"]
        for pool, rows in (("with its pool", train), ("with no pool", train[train.label.notna()])):
            done = actions(rows, parts.get("val"), arguments.encoders)
            counts.append({"cuts": pool, "acted on": bool(done)})
            for action in done:
                print(f"{name}, {pool}: {action}", flush=True)
    print(pd.DataFrame(counts).groupby("cuts")["acted on"].agg(["size", "sum"]))


if __name__ == "__main__":
    main()
