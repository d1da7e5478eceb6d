"""Check the paper's claims, and write docs/paper.md with its plots.

    python benchmarks/paper.py tasks

The folder holds the tasks cifar10, dbpedia14, clinc150 and fashion, named TASK-SEED as for
compare.py. Runs are kept in --results, so the page can be written again without them.
"""

import argparse
import time
from pathlib import Path

import harness
import numpy as np
import pandas as pd
from compare import halves
from paper_page import write_page

import everyclass
from everyclass.recipes import RECIPES

METHODS = {
    "erm": {"method": "erm"},
    "la": {"method": "la"},
    "csl": {"method": "csl", "steering": "paper"},
    "fixmatch": {"method": "fixmatch"},
    "csst, confidence mask": {"method": "csst", "steering": "paper", "mask": "confidence"},
    "csst": {"method": "csst", "steering": "paper"},
}
OURS = {"csst, our rule": {"method": "csst"}}
FROM_SCRATCH = ("erm", "csl", "fixmatch", "csst", *OURS)
# As in the recipe for CIFAR-10, the weight average then spans some 30 updates of the multipliers.
ON_FEATURES = {"steps": 1000, "update_every": 2}
THRESHOLDS, LABEL_SHARES = (0.01, 0.2, 1.0), (0.5, 0.25, 0.125)
# Timed on a part of the batch, since a whole one takes minutes on a CPU.
FRACTIONS = {"cifar10": 1, "cifar100": 8, "imagenet100": 16} | dict.fromkeys(list(RECIPES)[3:], 8)


def goal_flags(goal, n_classes, by_group):
    if goal == "recall":
        return {"objective": "min-head-tail-recall" if by_group else "min-recall"}
    floors = [
        f"coverage[{of}]>={0.95 / n_classes}" for of in (("@head", "@tail") if by_group else "*")
    ]
    return {"objective": "mean-recall", "require": floors}


def with_fewer_labels(train, share):
    """The pool stays as it is. Every class keeps at least two labels."""
    by_class = train.groupby("label")["label"]
    kept = by_class.cumcount() < np.maximum(2, share * by_class.transform("size"))
    return train[kept | train["label"].isna()]


def run(folder, method, goal, label_share=1, **flags):
    train, test = (harness.read_task(folder, part) for part in ("train", "test"))
    task, seed = harness.task_and_seed(folder)
    train, by_group = with_fewer_labels(train, label_share), task == "clinc150"
    val, test = (
        [test[half] for half in halves(test)]
        if by_group
        else (harness.read_task(folder, "val"), test)
    )
    sizes = train["label"].value_counts(ascending=True)
    tail = list(sizes.index[: len(sizes) // 10]) if by_group else []
    flags |= (METHODS | OURS)[method] | goal_flags(goal, len(sizes), by_group)
    started = time.process_time()
    model = everyclass.fit(train, val=val, class_mix="balanced", tail=tail, seed=seed, **flags)
    seconds = time.process_time() - started
    # As on balanced rows, whatever the test file's own mix.
    shares = pd.crosstab(test["label"].to_numpy(), model.predict(test), normalize="index")
    shares = shares.reindex(columns=shares.index, fill_value=0)
    figures = pd.DataFrame({"recall": np.diag(shares), "coverage": shares.mean() * len(sizes)})
    worst = (figures.groupby(figures.index.isin(tail)).mean() if by_group else figures).min()
    history = model.report["training"]["history"]["network"]
    kept, offered = (
        sum(sum(entry[name]) for entry in history) for name in ("kept", "pseudo_labeled")
    )
    return {
        "task": task,
        "worst_recall": worst["recall"],
        "mean_recall": figures["recall"].mean(),
        "worst_coverage": worst["coverage"],
        "kept": kept / max(offered, 1),
        "unlabeled_per_label": train["label"].isna().sum() / sizes.sum(),
        "seconds": seconds,
        "watched": {entry["step"]: min(entry["recall"]) for entry in history},
    }


def time_recipe(recipe, fraction):
    from step import loop_of, seconds_a_step

    return {"seconds": fraction * seconds_a_step(loop_of(recipe, 0.7, fraction), steps=1)}


def plan(tasks, steps):
    def runs(task, seeds, methods, goals=("recall",), **flags):
        flags = ON_FEATURES | flags
        return [
            {"folder": str(tasks / f"{task}-{seed}"), "method": method, "goal": goal, **flags}
            for seed in range(seeds)
            for method in methods
            for goal in goals
            if goal == "recall" or "steering" in METHODS[method]  # the others know of no goal
        ]

    both = ("recall", "coverage")
    return {
        "scratch": runs("fashion", 2, FROM_SCRATCH, encoder="small", steps=steps, update_every=32),
        "frozen": runs("dbpedia14", 3, METHODS, both) + runs("cifar10", 3, METHODS, both),
        "groups": runs("clinc150", 3, METHODS, both),
        "threshold": [r for t in THRESHOLDS for r in runs("cifar10", 3, ["csst"], threshold=t)],
        "ratio": [r for s in LABEL_SHARES for r in runs("cifar10", 3, ["csst"], label_share=s)],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--steps", type=int, default=4000, help="of each run from scratch")
    harness.add_arguments(parser, "paper")
    arguments = parser.parse_args()
    results = {
        name: pd.DataFrame(harness.collect(run, runs, arguments))
        for name, runs in plan(arguments.tasks, arguments.steps).items()
    }
    recipes = [{"recipe": recipe, "fraction": fraction} for recipe, fraction in FRACTIONS.items()]
    results["recipes"] = pd.DataFrame(harness.collect(time_recipe, recipes, arguments))
    write_page(results, Path(__file__).parents[1] / "docs")


if __name__ == "__main__":
    main()
