"""The plots of docs/paper.md."""

import matplotlib.pyplot as plt
import pandas as pd

COLOURS = {"worst_recall": "#2563a8", "mean_recall": "#d9730d"}


def plot_methods(panels, file):
    """`panels` maps a title to the two recalls of each method."""
    figure, axes = plt.subplots(1, len(panels), figsize=(11, 2.8), sharex=True, sharey=True)
    methods = next(iter(panels.values())).index
    for axis, (title, found) in zip(axes, panels.items(), strict=True):
        worst, mean = (found[name].reindex(methods) for name in COLOURS)
        axis.barh(methods, worst, color=COLOURS["worst_recall"], label="worst recall")
        axis.plot(mean, methods, "o", color=COLOURS["mean_recall"], label="mean recall")
        for method in methods[worst.isna()]:
            axis.text(0.02, method, "not run", va="center", color="grey")
        axis.set_title(title, fontsize=10)
    axes[0].set(xlim=(0, 1))
    axes[0].invert_yaxis()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="lower center", ncols=2, frameon=False)
    figure.tight_layout(rect=(0, 0.08, 1, 1))
    figure.savefig(file, dpi=90)


def plot_courses(runs, file):
    """A panel for each method, and a line for each seed."""
    methods = runs.groupby("method", sort=False)
    figure, axes = plt.subplots(1, len(methods), figsize=(11, 2.5), sharey=True, layout="tight")
    for axis, (method, own) in zip(axes, methods, strict=True):
        for watched, shade in zip(own["watched"], ("#2563a8", "#8fb4dd"), strict=False):
            axis.plot(pd.Series(watched).rename(int), color=shade, linewidth=1)
        axis.set_title(method, fontsize=10)
        axis.set(xlabel="step")
    axes[0].set(ylim=(0, 0.8), ylabel="worst recall")
    figure.savefig(file, dpi=90)


def plot_ablations(ablations, file):
    figure, axes = plt.subplots(1, 2, figsize=(8, 2.8), sharey=True, layout="tight")
    for axis, (label, groups) in zip(axes, ablations.items(), strict=True):
        for name, colour in COLOURS.items():
            middle, width = groups[name].mean(), groups[name].std(ddof=0)
            axis.errorbar(
                middle.index, middle, width, fmt="o-", color=colour, label=name.replace("_", " ")
            )
        axis.set(xscale="log", xlabel=label)
        axis.set_xticks(middle.index, [f"{value:.3g}" for value in middle.index])
        axis.minorticks_off()
    axes[0].legend(frameon=False)
    figure.savefig(file, dpi=90)
