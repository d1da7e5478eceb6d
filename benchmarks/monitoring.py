"""False alarms on clean tasks, of `fit` and of `monitor`, and how often `monitor` names a fault.

A third of each task's pool is kept from the fit, and batches are drawn from it.
"""

import argparse
from pathlib import Path

import harness
import numpy as np
import pandas as pd

import everyclass

BATCHES = 4


def faults(new, other_texts, rng):
    """Each fault's name, what an alarm must name, and rows that have it."""
    sizes = new["label"].value_counts(normalize=True)
    if len(fitting := sizes[(sizes < 0.3) & (sizes > 0.02)]):
        name, share = fitting.index[0], fitting.iloc[0]
        odds = np.where(new["label"] == name, 3 * (1 - share) / (1 - 3 * share), 1)
        yield (
            "a class three times as common",
            name,
            new.sample(1000, replace=True, weights=odds, random_state=rng),
        )
    rows = new.sample(min(len(new), 500), random_state=rng)
    if "text" in rows:
        yield "texts of another data set", "text", other_texts
        return
    numbers = [name for name in rows.select_dtypes("number") if rows[name].nunique() > 10]
    if not numbers:
        return
    name = rng.choice(numbers)
    values = rows[name].astype(float)
    yield "a column times 12", name, rows.assign(**{name: 12 * values})
    yield "a column up by one deviation", name, rows.assign(**{name: values + values.std()})
    yield "half of a column empty", name, rows.assign(**{name: values[::2]})


def run(folder, most):
    (task, seed), rng = harness.task_and_seed(folder), np.random.default_rng(0)
    train, truth = (harness.read_task(folder, part) for part in ("train", "truth"))
    pool = train.index[train["label"].isna()][: most if "text" in train else None]
    kept_back = pool[: len(pool) // 3]
    new = train.loc[kept_back].assign(label=truth["label"])
    train = train.loc[train.index[train["label"].notna()].union(pool.difference(kept_back))]
    model = everyclass.fit(train, learner="linear", method="la", seed=seed)
    found = [one["kind"] for one in model.report["checks"]]
    found += ["foreign"] * bool(model.report["pool"]["foreign"])
    results = [("fit", len(train), bool(found), "; ".join(found))]
    for size in sorted({20, 200, min(1000, len(new)), len(new)}):
        for _ in range(BATCHES if size < len(new) else 1):
            alarms = model.monitor(new.sample(min(size, len(new)), random_state=rng))["alarms"]
            results.append(("clean", size, bool(alarms), "".join(alarms[:1])))
    other = Path(folder).with_name("trec-0" if task != "trec" else "banking77-0")
    other_texts = harness.read_task(other, "train")[:100] if "text" in train else None
    for fault, name, rows in faults(new, other_texts, rng):
        alarms = model.monitor(rows)["alarms"]
        results.append((fault, len(rows), any(repr(str(name)) in one for one in alarms), ""))
    frame = pd.DataFrame(results, columns=["case", "rows", "alarm", "first_alarm"])
    return frame.assign(task=Path(folder).name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", help="tasks that tasks.py has cut")
    parser.add_argument("--texts", type=int, default=900, help="the most unlabeled texts to embed")
    parser.add_argument("--results", type=Path, default=Path("monitoring.csv"))
    arguments = parser.parse_args()
    path = arguments.results
    done = set(pd.read_csv(path)["task"]) if path.exists() else set()
    for folder in (one for one in arguments.folders if Path(one).name not in done):
        frame = run(folder, arguments.texts)
        frame.to_csv(path, mode="a", header=not path.exists(), index=False)
    results = pd.read_csv(path)
    sizes = pd.cut(
        results["rows"], [0, 20, 200, 1000, np.inf], labels=["20", "200", "to 1,000", "more"]
    )
    results["case"] += np.where(results["case"] == "clean", ", rows: " + sizes.astype(str), "")
    rows = [[case, len(runs), runs.sum()] for case, runs in results.groupby("case")["alarm"]]
    harness.print_table(["case", "runs", "alarms"], rows)


if __name__ == "__main__":
    main()
