"""How many swapped labels `review` finds, beside cleanlab; and whether corrections flatter.

python benchmarks/review.py tasks/satellite-0 tasks/dbpedia14-0 --results review.csv
"""

import harness  # isort: skip

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict

import everyclass

ROWS, SWAPPED = 600, 0.07


def labeled_rows(folder, seed):
    rows = harness.read_task(folder, "train").dropna(subset="label")
    return rows.sample(min(ROWS, len(rows)), random_state=seed).reset_index(drop=True)


def found(folder, seed):
    """Each ranking is read as far as there are swapped labels, and as far as cleanlab flags."""
    rows, random = labeled_rows(folder, seed), np.random.default_rng(seed)
    swapped, classes = (
        random.choice(len(rows), round(SWAPPED * len(rows)), False),
        set(rows["label"]),
    )
    others = (sorted(classes - {label}) for label in rows["label"][swapped])
    rows.loc[swapped, "label"] = [str(random.choice(names)) for names in others]
    ours = np.isin(everyclass.fit(rows, seed=seed).review(rows).index, swapped)
    result = {"swapped": len(swapped), "review": ours[: len(swapped)].sum()}
    features, labels, _, _ = peers.prepared(rows, rows[:1])
    logistic = partial(
        LogisticRegression, C=1 if peers.kind_of(rows) == "table" else 0.01, max_iter=1000
    )
    folds, labels = StratifiedKFold(shuffle=True, random_state=seed), labels.astype(int)
    for name, model in (("logistic", logistic), ("forest", RandomForestClassifier)):
        shares = cross_val_predict(
            model(random_state=seed), features, labels, cv=folds, method="predict_proba"
        )
        worst = np.argsort(get_label_quality_scores(labels, shares), kind="stable")
        flagged = find_label_issues(labels, shares, n_jobs=1)
        result[name] = np.isin(worst[: len(swapped)], swapped).sum()
        result[f"{name}_flags"], result[f"{name}_flags_right"] = (
            flagged.sum(),
            flagged[swapped].sum(),
        )
        result[f"review_at_{name}_flags"] = ours[: flagged.sum()].sum()
    return result


def flattery(folder, seed):
    """Mean recall on clean labels, and after each label with a doubt over half is changed."""
    rows = labeled_rows(folder, seed)
    model = everyclass.fit(rows, seed=seed)
    sheet = model.review(rows).query("doubt > 0.5")
    after = everyclass.fit(rows, add_labels=sheet.assign(label=sheet["likelier"]), seed=seed).report
    records = {"before": model.report, "after": after, "corrected": after["corrected"]}
    figures = {name: round(one["mean_recall"]["value"], 4) for name, one in records.items()}
    return {"changed": len(sheet), **figures}


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--flattery", action="store_true")
    parser.add_argument("--results", type=Path, required=True, help="a CSV, kept and resumed")
    arguments = parser.parse_args(words)
    warnings.simplefilter("ignore")  # of classes with fewer rows than folds
    path = arguments.results
    done = pd.read_csv(path).to_dict("records") if path.exists() else []
    for folder in arguments.folders:
        task, seed = harness.task_and_seed(folder)
        if not any((row["task"], row["seed"]) == (task, seed) for row in done):
            result = (flattery if arguments.flattery else found)(folder, seed)
            done.append({"task": task, "seed": seed, **result})
            pd.DataFrame(done).to_csv(path, index=False)
    means = pd.DataFrame(done).drop(columns="seed").groupby("task").mean().round(3).reset_index()
    harness.print_table(means.columns, means.to_numpy())


if __name__ == "__main__":
    main()
