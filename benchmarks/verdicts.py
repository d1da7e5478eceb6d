"""How often `met` is wrong, and how often a true one is withheld, on data as people have it.

Each draw is fitted once, for the worst recall. Two floors are then judged on its record. One lies
just above the shipped model's true figure, so `met` on it is wrong. The other lies at the low end
of the interval, or at the truth if that is lower, so `met` on it is right, and as easily withheld
as can be.
"""

import argparse
import csv
import time
from dataclasses import replace
from pathlib import Path

import harness
import numpy as np
import pandas as pd
import situations

import everyclass
from everyclass.evaluate.judge import Doubts, overturning
from everyclass.goals.confusion import Confusion
from everyclass.goals.requirements import parse_requirement

KINDS = situations.CLEAN | situations.STATED | situations.UNSTATED
FIELDS = "kind", "seed", "low", "high", "truth", "wrong", "withheld", "found", "seconds"


def is_met(record, figure, entry, bound):
    """As the judge has it, were this floor required of the very model that was fitted."""
    if entry["interval"][0] < bound:
        return False
    classes = record["classes"]
    (floor,) = parse_requirement(f"{figure}>=0.5", classes, np.zeros(len(classes), dtype=bool))
    labels, mix = (
        np.array([by_class[name] for name in classes])
        for by_class in (record["training"]["labels"], record["class_mix"])
    )
    confusion, doubts = Confusion.of(record["confusion"], mix), Doubts(record["checks"], labels)
    return not overturning(replace(floor, bound=bound), entry, confusion, classes, doubts)


def kinds_of(data):
    return KINDS if data is None else situations.real(data)


def run(kind, seed, data):
    draw, started = kinds_of(data)[kind](np.random.default_rng(seed)), time.process_time()
    settings = {"learner": "linear", "method": "la", "seed": seed} | draw.settings
    model = everyclass.fit(draw.train, **settings)
    record, (measure, name) = model.report, draw.figure[:-1].split("[", 1)
    is_found, is_true = model.predict(draw.new) == name, (draw.new["label"] == name).to_numpy()
    truth = is_found[is_true].mean() if measure == "recall" else is_true[is_found].mean()
    figures = record["per_class"][name]
    entry = {"value": figures[measure], "interval": figures[f"{measure}_interval"]}
    low, high = entry["interval"]
    found = [" ".join([one["kind"], *one["columns"][:1]]) for one in record["checks"]]
    return {
        "kind": kind,
        "seed": seed,
        **{key: round(v, 3) for key, v in (("low", low), ("high", high), ("truth", truth))},
        "wrong": int(is_met(record, draw.figure, entry, truth + 1e-6)),
        "withheld": int(not is_met(record, draw.figure, entry, min(low, truth))),
        "found": "; ".join(found + ["foreign"] * bool(record["pool"]["foreign"])),
        "seconds": round(time.process_time() - started, 2),
    }


def collect(arguments):
    """Appends the draws that the file lacks, seed by seed, so that a stopped run can go on."""
    path, end = arguments.results, time.monotonic() + 60 * arguments.minutes
    is_new = not path.exists()
    done = set() if is_new else set(pd.read_csv(path)[["kind", "seed"]].itertuples(False, None))
    missing = [
        (kind, seed, arguments.data)
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.draws)
        for kind in kinds_of(arguments.data)
        if (kind, seed) not in done and any(word in kind for word in arguments.only or [""])
    ]
    with path.open("a", newline="", buffering=1) as file:
        writer = csv.DictWriter(file, FIELDS, lineterminator="\n")
        if is_new:
            writer.writeheader()
        for row in harness.each(run, missing):
            writer.writerow(row)
            if time.monotonic() > end:
                break
    return pd.read_csv(path)


def show(results):
    rows = []
    for kind, draws in results.groupby("kind", sort=False):
        holds = draws["truth"].between(draws["low"], draws["high"])
        shares = holds, draws["truth"] < draws["low"], draws["wrong"], draws["withheld"]
        found = draws["found"].value_counts().head(2)
        named = ", ".join(f"{name} ({count})" for name, count in found.items())
        rows.append([kind, len(draws), *(f"{share.mean():.0%}" for share in shares), named])
    header = "kind, draws, interval holds, wrong without the checks, wrong, withheld, findings"
    harness.print_table(header.split(", "), rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", nargs="*", help="words in the names of the kinds to run")
    parser.add_argument("--minutes", type=float, default=np.inf, help="then stop; run it again")
    parser.add_argument("--data", type=Path, help="the public data sets, for the real kinds")
    parser.add_argument("--results", type=Path, default=Path("verdicts.csv"))
    show(collect(parser.parse_args()))


if __name__ == "__main__":
    main()
