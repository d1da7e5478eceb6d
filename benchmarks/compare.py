"""Every method and every peer on the same splits.

Each folder is named TASK-SEED and holds train.parquet, with null labels for the pool, and
test.parquet, and perhaps val.parquet. Texts are in the column `text`, and images in `image`.
The score is the mean test recall of the worst tenth of the classes.
"""

import argparse
import math
import resource
import time
import warnings
from functools import partial
from pathlib import Path

import harness
import numpy as np
import pandas as pd
from peers import ENCODERS, PEERS, kind_of

import everyclass
from everyclass.recipes import METHODS

NO_POOL, WITH_VALIDATION = "auto, no pool", "auto, with validation"
SAME_ENCODER = "auto, peers' encoder"
PEER_NAMES = list(dict.fromkeys(name for peers in PEERS.values() for name in peers))


def halves(test):
    """Alternate rows of each class: one half validates, the other scores."""
    is_even = (test.groupby("label").cumcount() % 2 == 0).to_numpy()
    return is_even, ~is_even


def ours(method, train, test, seed):
    return everyclass.fit(train, method=method, seed=seed).predict(test)


def no_pool(train, test, seed):
    return ours("auto", train.dropna(subset="label"), test, seed)


def with_validation(train, test, seed, val):
    return everyclass.fit(train, val=val, seed=seed).predict(test)


def same_encoder(train, test, seed):
    return everyclass.fit(train, encoder=ENCODERS.get(kind_of(train)), seed=seed).predict(test)


CONTENDERS = {
    **{method: partial(ours, method) for method in METHODS},
    NO_POOL: no_pool,
    WITH_VALIDATION: with_validation,
    SAME_ENCODER: same_encoder,
}


def scores(test, predictions, rows):
    """Among classes with at least ten test rows."""
    recalls = (test["label"] == predictions)[rows].groupby(test["label"]).mean()
    recalls = np.sort(recalls[test["label"].value_counts() >= 10].to_numpy(float))
    return recalls[: math.ceil(len(recalls) / 10)].mean(), recalls.mean()


def run(folder, contender):
    train, test = (harness.read_task(folder, part) for part in ("train", "test"))
    task, seed = harness.task_and_seed(folder)
    predict = (CONTENDERS | PEERS[kind_of(train)])[contender]
    has_val = (Path(folder) / "val.parquet").exists()
    scoring_half = slice(None) if has_val else halves(test)[1]
    if contender == WITH_VALIDATION:
        val = harness.read_task(folder, "val") if has_val else test[halves(test)[0]]
        predict = partial(predict, val=val)
    started = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        predictions = predict(train, test, seed)
    seconds = time.process_time() - started
    rows = scoring_half if contender == WITH_VALIDATION else slice(None)
    score, mean_recall = scores(test, predictions, rows)
    return {
        "task": task,
        "score": score,
        "mean_recall": mean_recall,
        "half_score": scores(test, predictions, scoring_half)[0],
        "seconds": seconds,
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def print_details(results):
    rows = [
        [task, contender, len(runs)]
        + [f"{runs[n].mean():.3f} ± {runs[n].std(ddof=0):.3f}" for n in ("score", "mean_recall")]
        + [f"{runs['seconds'].mean():.1f}", f"{runs['megabytes'].max():.0f}"]
        for (task, contender), runs in results.groupby(["task", "contender"], sort=False)
    ]
    header = ["task", "contender", "seeds", "score", "mean recall", "CPU s", "peak MB"]
    harness.print_table(header, rows)


def print_summary(results):
    mean = partial(results.pivot_table, index="task", columns="contender", sort=False)
    score, recall, half = mean("score"), mean("mean_recall"), mean("half_score")
    peers = score[[name for name in score if name in PEER_NAMES]]
    if "auto" not in score or peers.empty:
        return
    best = peers.idxmax(axis=1)
    table = pd.DataFrame({"score": score["auto"], "best peer's": peers.max(axis=1)})
    table["lead"] = table["score"] - table["best peer's"]
    table["mean recall lead"] = recall["auto"] - [recall.loc[pair] for pair in best.items()]
    if SAME_ENCODER in score:
        table["lead with their encoder"] = score[SAME_ENCODER] - table["best peer's"]
    if NO_POOL in score:
        table["gain from the pool"] = score["auto"] - score[NO_POOL]
    if WITH_VALIDATION in score:
        table["gain from validation"] = half[WITH_VALIDATION] - half["auto"]
    table.loc["mean"] = table.mean()
    rows = [
        [task, best.get(task, "")] + [f"{v:{'+' * (i > 1)}.3f}" for i, v in enumerate(row)]
        for task, row in table.iterrows()
    ]
    harness.print_table(["task", "best peer", *table], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=[*CONTENDERS, *PEER_NAMES, "peers"],
        default=[*CONTENDERS, "peers"],
    )
    harness.add_arguments(parser, "compare")
    arguments = parser.parse_args()
    runs = []
    for folder in arguments.folders:
        kind = kind_of(harness.read_task(folder, "test"))
        for one in arguments.only:
            names = PEERS[kind] if one == "peers" else {one} & {*CONTENDERS, *PEERS[kind]}
            if one != SAME_ENCODER or kind == "text":
                runs += [{"folder": folder, "contender": name} for name in names]
    results = pd.DataFrame(harness.collect(run, runs, arguments))
    print_details(results.sort_values("task", kind="stable"))
    print_summary(results)


if __name__ == "__main__":
    main()
