"""The paper's experiments, and ours on the small network. Each run adds a row to --csv.

    python benchmarks/paper.py headline pool

The same command goes on after a stop: it skips the runs that the file has, and resumes the one
that it was in. A run has one core, and is scored on test rows as if all classes were as common.
A task that --tasks lacks is downloaded. docs/paper.md says what each experiment is for.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import harness
import numpy as np
import pandas as pd
import tasks
import torch

import everyclass
from everyclass.modalities.text.augment import back_translate
from everyclass.nn.device import best_device, uses_bfloat16

BASELINES = ["erm", "la", "csl", "fixmatch"]
METHODS = {name: {"method": name} for name in (*BASELINES, "uda", "selmix", "csst")}
PAPERS_RULE = {"method": "csst", "steering": "paper"}
METHODS |= {
    "csst, fixed gain": {"multiplier_step": 1e-9},  # the rule alone then serves the goal
    "csst, sharpened": {"temperature": 0.5},
    "csst, KL mask": {"mask": "kl"},
    "csst, confidence mask": {"mask": "confidence"},
    "csst, paper's rule": PAPERS_RULE,
    "csst, no validation file": {"val": None},
    "paper's csl": PAPERS_RULE | {"method": "csl"},
    "paper's csst": PAPERS_RULE | {"mask": "kl"},
    "paper's csst, confidence mask": PAPERS_RULE | {"mask": "confidence"},
}
THRESHOLDS = {f"paper's csst, τ = {t}": PAPERS_RULE | {"threshold": t} for t in (0.01, 0.2, 1.0)}
METHODS |= THRESHOLDS
DISTILBERT = {"batch_size": 16, "unlabeled_batch_size": 16, "learning_rate": 5e-5}
DISTILBERT |= {"update_every": 20, "average_decay": 0.95, "max_tokens": 64}
NETWORKS = {
    "small": {"encoder": "small"},
    # The paper's recipe, with the rate of its released code and our steadier multipliers.
    "wrn-28-2": {"recipe": "cifar10", "learning_rate": 0.03, "steering": "damped"},
    # As in the recipe for CIFAR-10, the weight average spans some 30 updates of the multipliers.
    "frozen": {"steps": 1000, "update_every": 2},
    "distilbert": DISTILBERT | {"recipe": "imdb10", "augment": "noise"},
    "distilbert, paraphrases": DISTILBERT
    | {"recipe": "dbpedia14", "max_tokens": 32, "paraphrases": "paraphrase"},
}
BY_HEAD_AND_TAIL = ("cifar100", "clinc150")
TEXTS_IN_POOL, TEXTS_TO_VALIDATE, TEXTS_TO_TEST, WORDS_PARAPHRASED = 1500, 200, 1400, 20


class Run(NamedTuple):
    """`length` is in minutes ("10m") or steps ("9000"), or "usual" for the network's own."""

    task: str
    seed: int
    network: str
    method: str
    goal: str
    length: str


def runs(tasks, methods, goal="recall", network="small", length="10m", seeds=3):
    return [
        Run(task, seed, network, method, goal, length)
        for seed in range(seeds)
        for task in tasks.split()
        for method in methods
    ]


MASKS = ["csst", "csst, KL mask", "csst, confidence mask"]
PARTS = ["csst, sharpened", "csst, fixed gain", "csst, KL mask", "csst, paper's rule"]
AS_PRINTED = ["paper's csl", "paper's csst", "paper's csst, confidence mask"]
FROZEN = {"network": "frozen", "length": "usual"}
EXPERIMENTS = {
    "headline": runs("cifar10", ["csst"]),
    "longer": runs("cifar10", ["csst"], length="40m"),
    "longest": runs("cifar10", ["csst"], length="600m", seeds=1),
    "pool": [run for m in ("10m", "40m") for run in runs("cifar10", ["csst", "csl"], length=m)],
    "parts": runs("cifar10", ["csst", *PARTS]),
    "methods": runs("cifar10", [*BASELINES, "selmix", "csst"]),
    "coverage": runs("cifar10", ["csl", *MASKS], "coverage"),  # the other baselines know no goal
    "cifar100": runs("cifar100", [*BASELINES, "csst", "csst, sharpened"]),
    "cifar100-coverage": runs("cifar100", ["csl", *MASKS], "coverage"),
    "other-images": runs("fashion cifar10_flat_pool", ["csst", "csl"]),
    "held-out": runs("cifar10", ["csst, no validation file"]),
    "text": runs("imdb10 imdb100", ["erm", "uda", "csst"], network="distilbert")
    + runs("dbpedia14", ["erm", "uda", "csst"], network="distilbert, paraphrases"),
    "frozen": runs("cifar10 dbpedia14 clinc150", ["erm", "la", "fixmatch", *AS_PRINTED], **FROZEN)
    + runs("cifar10 dbpedia14 clinc150", AS_PRINTED, "coverage", **FROZEN)
    + runs("cifar10", THRESHOLDS, **FROZEN),
}


def parts_of(run, folder):
    """A task with no validation rows gives up every other test row of each class."""
    if not (folder / "test.parquet").exists():
        tasks.write(tasks.cut(run.task, seed=run.seed), folder)
    train, test = (harness.read_task(folder, part) for part in ("train", "test"))
    if (folder / "val.parquet").exists():
        return train, harness.read_task(folder, "val"), test
    is_even = test.groupby("label").cumcount() % 2 == 0
    return train, test[is_even], test[~is_even]


def cut_down(run, parts, translator):
    """Texts, as far as a core can take them. Paraphrases are made before the clock starts."""
    train, val, test = parts
    n_classes = train["label"].nunique()
    fewer = tasks.thinned({"train": train, "test": test}, TEXTS_IN_POOL, TEXTS_TO_TEST // n_classes)
    train = fewer["train"]
    if "paraphrases" in run.network:
        openings = train["text"][train["label"].isna()].str.split().str[:WORDS_PARAPHRASED]
        made = back_translate(list(openings.str.join(" ")), translator)
        train = train.assign(paraphrase=pd.Series(made, openings.index))
    return train, val.groupby("label").head(TEXTS_TO_VALIDATE // n_classes), fewer["test"]


def goal_of(run, labels):
    sizes, is_grouped = labels.value_counts(ascending=True), run.task in BY_HEAD_AND_TAIL
    goal = {"tail": list(sizes.index[: len(sizes) // 10]) if is_grouped else []}
    if run.goal == "recall":
        return goal | {"objective": "min-head-tail-recall" if is_grouped else "min-recall"}
    floors = [
        f"coverage[{of}]>={0.95 / len(sizes)}" for of in (("@head", "@tail") if is_grouped else "*")
    ]
    return goal | {"objective": "mean-recall", "require": floors}


def length_of(run, checkpoint):
    """A run that is resumed gets the minutes that it had left."""
    if not run.length.endswith("m"):
        return {} if run.length == "usual" else {"steps": int(run.length)}
    done = torch.load(checkpoint, "cpu")["state"]["done"] if checkpoint.exists() else 0
    return {"time_limit": max(1, 60 * float(run.length[:-1]) * (1 - done))}


def figures_of(model, rows):
    """Each class's recall, and its coverage as a multiple of an even share."""
    shares = pd.crosstab(rows["label"].to_numpy(), model.predict(rows), normalize="index")
    shares = shares.reindex(columns=shares.index, fill_value=0)
    return pd.DataFrame({"recall": np.diag(shares), "coverage": shares.mean() * len(shares)})


def measured(run, folder, work, translator=None, **flags):
    """The run's figures. Its checkpoint is kept in `work` until it is over."""
    parts = parts_of(run, folder)
    train, val, test = cut_down(run, parts, translator) if "distilbert" in run.network else parts
    checkpoint = work / f"{' '.join(map(str, run))}.pt"
    goal, is_whole = goal_of(run, train["label"]), not checkpoint.exists()
    flags = NETWORKS[run.network] | METHODS[run.method] | goal | length_of(run, checkpoint) | flags
    flags = {"val": val, "class_mix": "balanced", "seed": run.seed} | flags
    started = time.process_time()
    model = everyclass.fit(train, checkpoint=checkpoint, resume=True, **flags)
    minutes = (time.process_time() - started) / 60
    figures = figures_of(model, test)
    groups = figures.index.isin(goal["tail"]) if goal["tail"] else figures.index
    worst = figures.groupby(groups).mean().min()
    checkpoint.unlink(missing_ok=True)
    return {
        "worst_recall": worst["recall"],
        "mean_recall": figures["recall"].mean(),
        "worst_coverage": worst["coverage"],
        "validation_mean_recall": figures_of(model, val)["recall"].mean(),  # to choose by
        "steps": model.report["training"]["history"]["network"][-1]["step"],
        "core_minutes": minutes if is_whole else None,
        "precision": "bfloat16" if uses_bfloat16(best_device()) else "float32",
    }


def read_results(path):
    return pd.read_csv(path, dtype={"length": str}) if path.exists() else pd.DataFrame()


def main(words=None):
    sizes = [
        f"  {name:18} {len(all_runs):2} x {' or '.join(sorted({run.length for run in all_runs}))}"
        for name, all_runs in EXPERIMENTS.items()
    ]
    lists = ["experiments, with their runs:", *sizes, "\nmethods:", *(f"  {m!r}" for m in METHODS)]
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="\n".join(lists), formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("experiments", nargs="+", choices=EXPERIMENTS, metavar="EXPERIMENT")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=[*METHODS], metavar="NAME")
    parser.add_argument("--length", help="in place of each run's own, such as 9000 steps or 20m")
    parser.add_argument("--translator", help="for paraphrases; by default MarianMT")
    parser.add_argument("--tasks", type=Path, default=Path("tasks"), help="missing ones are cut")
    parser.add_argument("--csv", type=Path, default=Path("build/paper/paper.csv"))
    parser.add_argument("--work", type=Path, default=Path("build/paper"), help="for checkpoints")
    arguments = parser.parse_args(words)
    arguments.work.mkdir(parents=True, exist_ok=True)
    wanted = dict.fromkeys(
        run._replace(length=arguments.length or run.length)
        for name in arguments.experiments
        for run in EXPERIMENTS[name]
        if run.seed in arguments.seeds and run.method in arguments.methods
    )
    for run in wanted:
        if run in {tuple(row[: len(run)]) for row in read_results(arguments.csv).to_numpy()}:
            continue
        print(*run, flush=True)
        folder = arguments.tasks / f"{run.task}-{run.seed}"
        found = measured(run, folder, arguments.work, arguments.translator)
        row = pd.DataFrame([run._asdict() | found])
        is_new = not arguments.csv.exists()
        row.to_csv(arguments.csv, mode="a", header=is_new, index=False, float_format="%.4g")
    results = read_results(arguments.csv).merge(pd.DataFrame(list(wanted)))
    grouped = results.groupby([name for name in Run._fields if name != "seed"], sort=False)
    means = grouped[["worst_recall", "mean_recall", "worst_coverage"]].mean().round(3)
    means = means.assign(seeds=grouped.size()).reset_index()
    harness.print_table([name.replace("_", " ") for name in means], means.to_numpy())


if __name__ == "__main__":
    main()
