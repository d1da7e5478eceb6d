"""Does a requirement hold on new rows, and what does its margin cost?

Each run is a default fit for one goal, on random labels or after rounds of `suggest`. It is counted
on the data set's test rows, beside the same model retuned with no margin. Runs are added to a CSV
file, which a later call resumes and summarises.
"""

import argparse
import itertools
from pathlib import Path
from tempfile import TemporaryDirectory

import harness
import numpy as np
import pandas as pd
import public_data

import everyclass
from everyclass import fitting
from everyclass.training import fit, retuning

POOL, MOST_TEST_ROWS, BATCH = 1500, 4000, 50
# Random labels, and suggested ones.
LABELS = [(50, 0), (100, 100), (120, 0), (150, 150), (300, 0), (800, 0), (2000, 0)]
# The floors on accuracy are those that leave a fair part of each data set's rows to answer.
ACCURACY = {
    "adult": 0.92,
    "satellite": 0.95,
    "covertype": 0.8,
    "letter": 0.9,
    "page_blocks": 0.98,
    "thyroid": 0.99,
    "wine_quality": 0.6,
    "shuttle": 0.99,
    "routing": 0.95,
    "emotions": 0.8,
}
KINDS = ("recall", "precision", "accuracy", "answered", "coverage", "every recall")


def load(name, data):
    """Training and test rows. A test row's weight gives it the class mix of the training rows."""
    source = {"routing": "banking77", "emotions": "goemotions"}.get(name, name)
    rows, test = public_data.load(source, data)
    by_size = rows["label"].value_counts().index
    if name == "routing":  # 25 intents, from 180 rows down to 15
        sizes = {intent: int(180 * 12 ** -(rank / 24)) for rank, intent in enumerate(by_size[:25])}
        rows = pd.concat([rows[rows["label"] == intent].head(n) for intent, n in sizes.items()])
    elif name == "emotions":  # the six commonest, without "neutral"
        rows = rows[rows["label"].isin(by_size[1:7])].sample(3500, random_state=0)
    test = test[test["label"].isin(rows["label"])]
    test = test.sample(min(len(test), MOST_TEST_ROWS), random_state=0)
    weights = rows["label"].value_counts(normalize=True) / test["label"].value_counts()
    return rows, test, test["label"].map(weights).to_numpy(float)


def goal_for(kind, name, labels, seed):
    """On the second class by size or on a middling one, as the labels show them."""
    shares = labels.value_counts(normalize=True)
    second, middling = shares.index[1], shares.index[min(len(shares) // 2, 4)]
    one = (second, middling)[seed % 2]
    return {
        "recall": [
            (f"precision[{one}]", f"recall[{one}]>=0.7"),
            ("accuracy", f"recall[{one}]>=0.85"),
            ("min-recall", f"recall[{one}]>=0.8"),
        ][seed % 3],
        "precision": [
            (f"recall[{one}]", f"precision[{one}]>=0.8"),
            ("mean-recall", f"precision[{one}]>=0.6"),
        ][seed // 2 % 2],
        "accuracy": ("answered", f"accuracy>={ACCURACY[name]}"),
        "answered": ("accuracy", "answered>=0.7"),
        "coverage": (f"recall[{second}]", f"coverage[{second}]<={1.2 * shares[second]:.3f}"),
        "every recall": ("accuracy", "recall[@head]>=0.6" if len(shares) > 7 else "recall[*]>=0.5"),
    }[kind]


def suggested_sheets(data, truth, count, folder):
    """A quick model picks the rows, and the hidden labels stand in for whoever labels them."""
    sheets = []
    for number in range(count // BATCH):
        model = everyclass.fit(data, add_labels=sheets, learner="linear", method="posthoc")
        model.suggest(data, BATCH, out=(path := Path(folder) / f"{number}.csv"))
        sheet = pd.read_csv(path, dtype=str, keep_default_na=False)
        sheet.assign(label=truth[sheet["row"].astype(int) - 1]).to_csv(path, index=False)
        sheets.append(path)
    return sheets


def on_test_rows(model, test, weights, requirement):
    """The least slack of its bounds, and the objective, counted here and not by the product."""
    answers, truth = model.predict(test.drop(columns="label")), test["label"].to_numpy()
    is_right, is_answered = answers == truth, pd.notna(answers)

    def share(hits, among=None):
        among = np.ones(len(truth), bool) if among is None else among
        return np.average(hits[among], weights=weights[among]) if among.any() else 0.0

    recalls = {name: share(is_right, truth == name) for name in model.classes if name in truth}
    tail = sorted(model.classes, key=lambda name: -model.report["training"]["labels"][name])
    head = tail[: -int(np.ceil(len(tail) / 10))]

    def figure(metric):
        measure, _, name = metric.rstrip("]").partition("[")
        if name == "*" or measure == "min-recall":
            return min(recalls.values())
        if name == "@head" or measure == "mean-recall":
            return np.mean([recalls[one] for one in (head if name else recalls) if one in recalls])
        hits, among = {
            "recall": (is_right, truth == name),
            "precision": (is_right, answers == name),
            "coverage": (answers == name, None),
            "accuracy": (is_right, is_answered),
            "answered": (is_answered, None),
        }[measure]
        return share(hits, among)

    metric, bound = requirement.rsplit("=", 1)
    slack = (figure(metric[:-1]) - float(bound)) * (1 if metric[-1] == ">" else -1)
    return slack, figure(model.report["objective"]["name"]), figure("answered")


def run(name, random, suggested, kind, seed, data):
    rows, test, weights = load(name, data)
    rows = rows.sample(min(len(rows), random + POOL), random_state=seed).reset_index(drop=True)
    labels = rows["label"].astype("string").mask(rows.index >= random)
    if random >= len(rows) or labels.nunique() < 2:
        return None
    objective, requirement = goal_for(kind, name, labels.dropna(), seed)
    train = rows.assign(label=labels)
    with TemporaryDirectory() as folder:
        sheets = suggested_sheets(train, rows["label"].to_numpy(), suggested, folder)
        model = everyclass.fit(
            train, objective=objective, require=requirement, add_labels=sheets, seed=seed
        )
    slack, value, answered = on_test_rows(model, test, weights, requirement)
    plain_slack, plain, _ = on_test_rows(model.tune(assure=False), test, weights, requirement)
    interval = model.report.get("answered", {}).get("interval")
    return {
        "margin": model.report["assurance"]["margin"],
        "met": all(one["verdict"] == "met" for one in model.report["requirements"]),
        "slack": slack,
        "objective": value,
        "slack_without": plain_slack,
        "objective_without": plain,
        "answered_held": interval and interval[0] <= answered <= interval[1],
    }


def summary(runs):
    promised = runs[runs["margin"] != "none"]
    return pd.Series(
        {
            "fits": len(runs),
            "out of reach": 1 - len(promised) / len(runs),
            "holds in the others": (promised["slack"] >= 0).mean(),
            "holds in all": (runs["slack"] >= 0).mean(),
            "with no margin": (runs["slack_without"] >= 0).mean(),
            "met": runs["met"].mean(),
            "wrongly met": (runs["met"] & (runs["slack"] < 0)).mean(),
            "cost": (runs["objective_without"] - runs["objective"]).mean(),
        }
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=210, help="go on until there are this many")
    parser.add_argument("--data", type=Path, default=public_data.FOLDER, metavar="FOLDER")
    parser.add_argument("--results", type=Path, default=Path(__file__).with_name("results"))
    parser.add_argument("--only", choices=KINDS, help="add fits of this kind alone")
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    path = arguments.results / "floors.csv"
    # These only add to the report, and would take half of the time.
    fit.trade_off = retuning.trade_off = lambda chooser: []
    fit.importance = lambda blender, plan: {}
    fit.record.compare_with_labels_alone = lambda report, blender, chooser: None
    fitting.after_round = lambda fitted, *others: fitted
    done = pd.read_csv(path).to_dict("records") if path.exists() else []
    # Every combination once, in a fixed random order. A run's place in it is its seed.
    every = list(itertools.product(ACCURACY, LABELS, KINDS))
    order = np.random.default_rng(0).permutation(len(every))
    seeds = {one["seed"] for one in done}
    runs = [
        (name, *labels, kind, seed, arguments.data)
        for seed, (name, labels, kind) in enumerate(every[place] for place in order)
        if seed not in seeds and len(done) < arguments.fits and arguments.only in (None, kind)
    ]
    for given, found in zip(runs, harness.each(run, runs, arguments.jobs), strict=True):
        if found:
            keys = ("data", "random", "suggested", "kind", "seed")
            done.append(dict(zip(keys, given, strict=False)) | found)
            pd.DataFrame(done).to_csv(path, index=False, float_format="%.4g")
        if len(done) >= arguments.fits:
            break
    table = pd.DataFrame(done)
    table["labels"] = (
        table["random"].astype(str).str.rjust(4) + "+" + table["suggested"].astype(str)
    )
    for column in ("kind", "labels", "data"):
        rows = table.groupby(column).apply(summary).round(3)
        rows.loc["all"] = summary(table).round(3)
        harness.print_table([column, *rows], rows.reset_index().to_numpy())
    print(f"The interval for the share answered held in {table['answered_held'].mean():.0%}.")


if __name__ == "__main__":
    main()
