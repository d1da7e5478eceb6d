"""Whether fit's intervals hold the shipped model's true figures, and how wide they are."""

import argparse

import gaussians
import harness
import numpy as np
import pandas as pd
from scipy.stats import binomtest

import everyclass

OBJECTIVES = ("min-recall", "min-recall", "mean-recall", "g-mean", "macro-f1", "accuracy")


def run(seed):
    """2 to 4 classes in 2 to 8 dimensions, 5 to 50 rare labels; a quarter of the pools shift."""
    rng = np.random.default_rng([seed, 1])
    n_classes, rare = rng.integers(2, 5), round(5 * 10 ** rng.random())
    centres = rng.standard_normal((n_classes, rng.integers(2, 9)))
    gaps = np.linalg.norm(centres[:, None] - centres, axis=2)
    centres *= rng.uniform(1.5, 3.5) / gaps[gaps > 0].min()
    labeled = np.geomspace(300, rare, n_classes).round().astype(int)
    mix = labeled * (rng.lognormal(0, 0.7, n_classes) if seed % 4 == 0 else 1)
    mix = mix / mix.sum()
    name, objective = f"c{n_classes - 1}", str(rng.choice(OBJECTIVES))
    measure = rng.choice(["recall", "recall", "precision", "coverage"])
    bound = {
        "recall": rng.uniform(0.5, 0.9),
        "precision": rng.uniform(0.2, 0.6),
        "coverage": 2 * mix[-1],
    }
    bound = round(bound[measure], 3)
    model = everyclass.fit(
        gaussians.training_rows(centres, labeled, rng.multinomial(2000, mix), rng),
        objective=objective,
        require=f"{measure}[{name}]>={bound}",
        seed=seed,
    )
    rates, report = gaussians.true_rates(model, centres, rng, 4000), model.report
    truth, entry = gaussians.figures(rates, mix), report["per_class"][name]

    def checked(interval, value, hits=None, rows=None):
        exact = binomtest(round(hits), rows).proportion_ci() if rows else (np.nan, np.nan)
        low, high = interval or (np.nan, np.nan)
        return {
            "held": bool(low <= value <= high),
            "width": high - low,
            "exact": exact[1] - exact[0],
        }

    confusion, goal, head = (
        np.array(report["confusion"]),
        report["objective"],
        report["per_class"]["c0"],
    )
    hits, total = confusion[-1, -1], confusion.sum()
    checks = {
        "worst recall, as the goal" if objective == "min-recall" else "other goals": checked(
            goal["interval"], truth[objective], goal["value"] * rare, rare
        ),
        "recall of the rare class": checked(entry["recall_interval"], rates[-1, -1], hits, rare),
        "recall of the commonest class": checked(
            head["recall_interval"], rates[0, 0], confusion[0, 0], 300
        ),
        "coverage of the rare class": checked(
            entry["coverage_interval"], truth[f"coverage[{name}]"], entry["predicted"], total
        ),
    }
    if entry["precision"] is not None:
        checks["precision of the rare class"] = checked(
            entry["precision_interval"], truth[f"precision[{name}]"], hits, entry["predicted"]
        )
    holds = bool(truth[f"{measure}[{name}]"] >= bound)
    return {"checks": checks, "verdict": report["requirements"][0]["verdict"], "holds": holds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    harness.add_arguments(parser, "intervals")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.sets)
    results = harness.collect(run, [{"seed": seed} for seed in seeds], arguments)
    checks = pd.DataFrame({"figure": k, **v} for one in results for k, v in one["checks"].items())
    rows = [
        [
            figure,
            len(own),
            f"{own['held'].mean():.1%}",
            *(f"{own[n].mean():.3f}" for n in ("width", "exact")),
        ]
        for figure, own in checks.groupby("figure")
    ]
    harness.print_table(["figure", "runs", "holds the truth", "mean width", "exact binomial"], rows)
    verdicts = pd.DataFrame(results).groupby("verdict")["holds"]
    rows = [[verdict, len(holds), holds.sum(), (~holds).sum()] for verdict, holds in verdicts]
    harness.print_table(["verdict", "runs", "truly holds", "truly fails"], rows)


if __name__ == "__main__":
    main()
