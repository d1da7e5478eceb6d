"""docs/paper.md from the runs of paper.py. Each verdict follows from the figures."""

from pathlib import Path

import jinja2
import numpy as np
import pandas as pd
from paper_plots import plot_ablations, plot_courses, plot_methods

from everyclass.recipes import RECIPES

# CIFAR-10 with an imbalance of 100, from scratch: worst and mean recall.
PUBLISHED = {
    "erm": (0.27, 0.52),
    "la": (0.37, 0.54),
    "csl": (0.43, 0.63),
    "fixmatch": (0.47, 0.78),
    "csst": (0.72, 0.75),
}
SOURCES = {
    "cifar10": "cifar-10-python.tar.gz",
    "cifar100": "cifar-100-python.tar.gz",
    "imagenet100": "imagenet/",
    "imdb10": "imdb/",
    "imdb100": "imdb/",
    "dbpedia14": "dbpedia/",
}
FIGURES = ["worst_recall", "mean_recall", "worst_coverage", "kept"]
CONFIDENCE = "csst, confidence mask"
SMALL_COST, COVERAGE_SLACK = 0.03, 0.01
SOUND, COLLAPSED = 0.4, 0.02  # a worst recall that was the first, and then fell to the second


def under(runs, goal):
    """A method that knows of no goal is run once, and stands under both."""
    has_goal = runs["method"].str.startswith("cs")
    return runs[~has_goal | (runs["goal"] == goal)]


def means(runs, goal):
    return under(runs, goal).groupby("method", sort=False)[FIGURES].mean()


def spread(values):
    return f"{values.mean():.3f} ± {values.std(ddof=0):.3f}"


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def by_method(runs, goals=("recall", "coverage"), published=False):
    wanted = {"recall": FIGURES[:2], "coverage": ["worst_coverage", "mean_recall", "kept"]}
    header, rows = ["method"], {method: [method] for method in runs["method"]}
    for goal in goals:
        header += [name.replace("_", " ") for name in wanted[goal]]
        for method, own in under(runs, goal).groupby("method"):
            rows[method] += [
                f"{own[name].mean():.0%}" if name == "kept" else spread(own[name])
                for name in wanted[goal]
            ]
    if published:
        header.append("published")
        for method, row in rows.items():
            row.append("{:.2f}, {:.2f}".format(*PUBLISHED[method]) if method in PUBLISHED else "")
    return table(header, rows.values())


def verdict(held, figures):
    return f"**{'held' if held else 'did not hold'}:** {figures}"


def recall_claims(runs):
    """A lead counts where it shows in every seed."""
    found = means(runs, "recall")
    worst, mean = found["worst_recall"], found["mean_recall"]
    rival = worst[[m for m in worst.index if not m.startswith("csst")]].idxmax()
    by_seed = under(runs, "recall").pivot(index="folder", columns="method", values="worst_recall")
    wins = int((by_seed["csst"] > by_seed[rival]).sum())
    figures = f"{worst['csst']:.3f} against {worst[rival]:.3f} ({rival})"
    figures += f", ahead in {wins} of {len(by_seed)} seeds"
    is_clear = wins == len(by_seed) or worst["csst"] < worst[rival] - 0.01
    cost = mean.max() - mean["csst"]
    return [
        verdict(wins == len(by_seed), figures) if is_clear else f"**a tie:** {figures}",
        verdict(cost <= SMALL_COST, f"{cost:.3f} below the best"),
    ]


def coverage_claims(runs):
    if not runs["goal"].eq("coverage").any():
        return ["not run"] * 2
    found = means(runs, "coverage")
    covered, mean = found["worst_coverage"], found["mean_recall"]
    reaches = covered >= 0.95 - COVERAGE_SLACK
    both = "csst", CONFIDENCE
    masks = " against ".join(f"{covered[m]:.3f}, {mean[m]:.3f}" for m in both)
    # As the goal orders results: feasible first, then by mean recall.
    ours, theirs = ((reaches[m], (mean if reaches[m] else covered)[m]) for m in both)
    is_tie = ours[0] == theirs[0] and abs(ours[1] - theirs[1]) <= 0.01
    return [
        verdict(
            reaches["csst"] and not reaches["fixmatch"],
            f"{covered['csst']:.3f} against {covered['fixmatch']:.3f}",
        ),
        f"**a tie:** {masks}" if is_tie else verdict(ours > theirs, masks),
    ]


def claims_table(tasks):
    names = [
        "CSST has the best worst recall",
        f"at a cost in mean recall of at most {SMALL_COST}",
        f"it reaches the coverage floor, within {COVERAGE_SLACK}/K, and FixMatch does not",
        "under that goal the KL mask beats the confidence mask (coverage, mean recall)",
    ]
    found = (recall_claims(runs) + coverage_claims(runs) for runs in tasks.values())
    return table(["claim", *tasks], zip(names, *found, strict=True))


def has_collapsed(watched):
    course = pd.Series(list(watched.values()))
    return ((course.cummax() >= SOUND) & (course <= COLLAPSED)).any()


def collapses_table(tasks):
    rows = []
    for method in ("csl", "csst", "csst, our rule"):
        own = [
            runs[runs["method"].eq(method) & runs["goal"].eq("recall")] for runs in tasks.values()
        ]
        found = [runs["watched"].map(has_collapsed) for runs in own]
        rows.append([method, *(f"{f.sum()} of {len(f)}" if len(f) else "not run" for f in found)])
    return table(["runs that collapsed", *tasks], rows)


def recipes_table(timed):
    rows = []
    for recipe, fraction, seconds in timed[["recipe", "fraction", "seconds"]].to_numpy():
        steps, batch = RECIPES[recipe]["steps"], f"1/{fraction}" if fraction > 1 else "whole"
        figures = f"{steps:,}", batch, f"{seconds:,.1f}", f"{seconds * steps / 86400:,.0f}"
        rows.append([f"`{recipe}`", *figures, "not reproduced"])
    return table(["recipe", "steps", "batch timed", "seconds a step", "days", "status"], rows)


def write_page(results, docs):
    frozen = dict(list(results["frozen"].groupby("task")))
    scratch, groups = results["scratch"], results["groups"]
    usual = frozen["cifar10"].query("method == 'csst' and goal == 'recall'")
    ratios = pd.concat([usual, results["ratio"]])
    ablations = {
        "threshold τ": pd.concat([usual.assign(threshold=0.05), results["threshold"]]).groupby(
            "threshold"
        ),
        "unlabeled rows per label": ratios.groupby(ratios["unlabeled_per_label"].round(1)),
    }
    panels = {"published: CIFAR-10, scratch": pd.DataFrame(PUBLISHED, FIGURES[:2]).T}
    panels |= {f"{task}, frozen": means(runs, "recall") for task, runs in frozen.items()}
    plot_methods(
        panels | {"fashion, scratch": means(scratch, "recall")}, docs / "paper/methods.png"
    )
    plot_courses(scratch, docs / "paper/courses.png")
    plot_ablations(ablations, docs / "paper/ablations.png")
    worst = means(scratch, "recall")["worst_recall"]
    template = Path(__file__).with_name("paper.md.jinja").read_text(encoding="utf-8")
    page = jinja2.Template(template, keep_trailing_newline=True).render(
        claims=claims_table(frozen | {"clinc150, head and tail": groups, "fashion": scratch}),
        cifar10=by_method(frozen["cifar10"], published=True),
        dbpedia14=by_method(frozen["dbpedia14"]),
        clinc150=by_method(groups),
        fashion=by_method(scratch, ["recall"], published=True),
        lead=worst["csst"] - worst["fixmatch"],
        collapses=collapses_table(frozen | {"fashion": scratch}),
        on_features=results["frozen"].iloc[0],
        steps=f"{scratch['steps'].max():,}",
        minutes=scratch.query("method == 'csst'")["seconds"].mean() / 60,
        ablations=[
            table(
                [label, "worst recall", "mean recall", "kept"],
                [
                    [
                        f"{value:g}",
                        spread(own["worst_recall"]),
                        spread(own["mean_recall"]),
                        f"{own['kept'].mean():.0%}",
                    ]
                    for value, own in runs
                ],
            )
            for label, runs in ablations.items()
        ],
        ranges=[np.ptp(runs["worst_recall"].mean().to_numpy()) for runs in ablations.values()],
        sources=SOURCES,
        recipes=recipes_table(results["recipes"]),
    )
    (docs / "paper.md").write_text(page, encoding="utf-8")
