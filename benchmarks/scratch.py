"""CIFAR-10-LT from scratch on one core: the methods at equal steps, and score against time.

    python benchmarks/scratch.py tasks/cifar10-0 tasks/cifar10-1 --steps 1000 3000 9000

Each run is `everyclass fit --encoder small --val val.parquet --class-mix balanced`. `exact csst`
gives BatchNorm FixMatch's batches and momentum, as the recipes do, and skips no masked row.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import harness
import pandas as pd

import everyclass
from everyclass.training.gradient import end_to_end

METHODS = ("csst", "erm", "csl", "fixmatch", "selmix", "exact csst")
FIGURES = ("worst_recall", "mean_recall")


def run(folder, method, steps, scored_on):
    if method == "exact csst":
        method, end_to_end.make_loop = "csst", partial(end_to_end.make_loop, is_exact=True)
    train, val = (Path(folder) / f"{part}.parquet" for part in ("train", "val"))
    knobs = {"method": method, "steps": steps, "seed": harness.task_and_seed(folder)[1]}
    started = time.process_time()
    model = everyclass.fit(train, val=val, encoder="small", class_mix="balanced", **knobs)
    minutes = (time.process_time() - started) / 60
    record = model.evaluate(Path(folder) / "test.parquet") if scored_on == "test" else model.report
    figures = (record[name]["value"] for name in ("objective", "mean_recall"))
    return {"core_minutes": minutes, **dict(zip(FIGURES, figures, strict=True))}


def plot(means, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.5), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), FIGURES, strict=True):
        for method, own in means.groupby("method"):
            axes.plot(own["core_minutes"], own[name], marker="o", label=method)
        axes.set(xlabel="core-minutes", ylabel=name.replace("_", " "), xlim=0)
    axes.legend()
    figure.savefig(path, dpi=150)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--steps", type=int, nargs="+", default=[1000, 3000, 9000])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--scored-on", choices=("test", "val"), default="test")
    parser.add_argument("--csv", type=Path, help="gets a row for every run")
    parser.add_argument("--plot", type=Path, default=Path("scratch.png"))
    harness.add_arguments(parser, "scratch")
    arguments = parser.parse_args()
    runs = [
        {"folder": folder, "method": method, "steps": steps, "scored_on": arguments.scored_on}
        for steps in arguments.steps
        for method in arguments.methods
        for folder in arguments.folders
    ]
    results = pd.DataFrame(harness.collect(run, runs, arguments))
    results["task"] = [harness.task_and_seed(folder)[0] for folder in results["folder"]]
    results["seed"] = [harness.task_and_seed(folder)[1] for folder in results["folder"]]
    if arguments.csv:
        kept = results[["task", "seed", "method", "steps", "core_minutes", *FIGURES]]
        kept.to_csv(arguments.csv, index=False, float_format="%.4g")
    grouped = results.groupby(["task", "method", "steps"])[["core_minutes", *FIGURES]]
    each = grouped.agg(lambda values: ", ".join(f"{value:.3f}" for value in values)).reset_index()
    harness.print_table([name.replace("_", " ") for name in each], each.to_numpy())
    means = grouped.mean().reset_index()
    if means["task"].nunique() > 1:
        means["method"] += " on " + means["task"]
    plot(means, arguments.plot)


if __name__ == "__main__":
    main()
