"""What a network gains by training on its held-out rows at the end. The runs are paired.

python benchmarks/held_out.py tasks/cifar10-0 tasks/fashion-0
"""

import argparse
from pathlib import Path
from unittest.mock import patch

import harness
import pandas as pd

import everyclass
from everyclass.training.gradient import setup

SMALL = {"encoder": "small", "image_size": 16, "unlabeled_batch_size": 64, "class_mix": "balanced"}
TEST_ROWS_PER_CLASS = 400


def recalls(folder, steps, until):
    seed = harness.task_and_seed(folder)[1]
    with patch.object(setup, "_MEASURED_UNTIL", until):
        model = everyclass.fit(Path(folder) / "train.parquet", steps=steps, seed=seed, **SMALL)
    test = pd.read_parquet(Path(folder) / "test.parquet").groupby("label").head(TEST_ROWS_PER_CLASS)
    truth = test.pop("label").to_numpy(str)
    found = pd.Series(model.predict(test).astype(str) == truth).groupby(truth).mean()
    return pd.Series({"worst recall": found.min(), "mean recall": found.mean()})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--steps", type=int, default=500)
    arguments = parser.parse_args()
    gains = pd.DataFrame(
        recalls(folder, arguments.steps, setup._MEASURED_UNTIL)
        - recalls(folder, arguments.steps, 1.0)
        for folder in arguments.folders
    )
    tasks = [harness.task_and_seed(folder)[0] for folder in arguments.folders]
    rows = [
        [task, len(runs), *(f"{runs[name].mean():+.3f} ± {runs[name].sem():.3f}" for name in runs)]
        for task, runs in [*gains.groupby(pd.Series(tasks)), ("all", gains)]
    ]
    harness.print_table(["task", "pairs", *gains], rows)


if __name__ == "__main__":
    main()
