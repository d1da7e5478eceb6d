"""How often the interval of `compare` holds the true difference, on drawn answers.

python benchmarks/comparing.py [--draws 200]
"""

import argparse

import numpy as np

from everyclass.evaluate.paired import LEAST_LOSS, paired_difference
from everyclass.evaluate.record import Outcomes
from everyclass.goals.confusion import Confusion, tally
from everyclass.goals.goal import state_goal

POPULATION = 400_000
TWO, TEN = np.array([0.8, 0.2]), 0.75 ** np.arange(10) / (0.75 ** np.arange(10)).sum()
# name: class shares, objective, the old and the new recalls, rows, how they are drawn
CASES = {
    "two classes": (TWO, "f1[1]", [0.9, 0.65], [0.91, 0.68], 1000, "plain"),
    "60 rows": (TWO, "mean-recall", [0.9, 0.65], [0.91, 0.7], 60, "plain"),
    "accuracy, ten classes": (TEN, "accuracy", [0.8] * 10, [0.81] * 10, 300, "plain"),
    "macro-F1, ten classes": (TEN, "macro-f1", [0.8] * 10, [0.83] * 10, 300, "plain"),
    "worst of two, tied": (TWO, "min-recall", [0.8] * 2, [0.82] * 2, 1000, "plain"),
    "worst of ten, tied": (TEN, "min-recall", [0.8] * 10, [0.8] * 10, 1000, "plain"),
    "worst of ten, NEW tied": (TEN, "min-recall", [0.5] + [0.9] * 9, [0.75] * 10, 1000, "plain"),
    "worst of ten, OLD tied": (TEN, "min-recall", [0.75] * 10, [0.9] * 9 + [0.5], 1000, "plain"),
    "30 groups of 20": (TWO, "mean-recall", [0.9, 0.65], [0.91, 0.7], 600, "groups"),
    "weights": (TWO, "accuracy", [0.9, 0.65], [0.91, 0.7], 500, "weights"),
    "audit of 200": (TWO, "mean-recall", [0.9, 0.65], [0.91, 0.7], 200, "audit"),
}
GROUP = 20


def population(shares, recalls, is_grouped, rng):
    """Labels, and the answers of two models that err on much the same rows."""
    from scipy.special import ndtr

    def noise():
        of_group = rng.standard_normal(POPULATION // GROUP).repeat(GROUP)
        of_row = rng.standard_normal(POPULATION)
        return (of_group + of_row) / 2**0.5 if is_grouped else of_row

    labels, shared = rng.choice(len(shares), POPULATION, p=shares), noise()
    wrong = (labels + rng.integers(1, len(shares), POPULATION)) % len(shares)
    hardness = (ndtr(0.95 * shared + (1 - 0.95**2) ** 0.5 * noise()) for _ in recalls)
    answers = [
        np.where(hard < np.array(recall)[labels], labels, wrong)
        for hard, recall in zip(hardness, recalls, strict=True)
    ]
    return labels, *answers


def drawn(how, size, old, rng):
    """Rows, with their weights and groups."""
    if how == "groups":
        starts = GROUP * rng.integers(POPULATION // GROUP, size=size // GROUP)
        return (starts[:, None] + np.arange(GROUP)).ravel(), None, np.arange(size) // GROUP
    if how == "audit":  # as many rows for each answer of the old model
        strata = [np.flatnonzero(old == code) for code in (0, 1)]
        rows = np.concatenate([rng.choice(one, size // 2) for one in strata])
        return rows, np.repeat([len(one) / (size // 2) for one in strata], size // 2), None
    weights = rng.lognormal(size=size) if how == "weights" else None
    return rng.integers(POPULATION, size=size), weights, None


def measure(case, draws, seed):
    """The true difference, the share of intervals that hold it, their mean width, and the share
    of draws in which the new model would be refused.
    """
    shares, objective, *recalls, size, how = case
    rng, n_classes = np.random.default_rng(seed), len(shares)
    metric = state_goal(objective, list(map(str, range(n_classes))), shares).metric
    labels, old, new = population(shares, recalls, how == "groups", rng)
    before, after = (metric.value(Confusion.of(tally(labels, a, n_classes))) for a in (old, new))
    found = []
    for _ in range(draws):
        rows, weights, groups = drawn(how, size, old, rng)
        outcomes = Outcomes(labels[rows], new[rows], weights=weights, groups=groups)
        one = paired_difference(metric, n_classes, outcomes, old[rows], how == "audit")
        holds = one.low <= after - before <= one.high
        found.append((holds, one.high - one.low, one.loss_is_above(LEAST_LOSS)))
    return after - before, *np.mean(found, axis=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    print("| case | objective | rows | true difference | held | width | refused |")
    print("|---" * 7 + "|")
    for name, case in CASES.items():
        truth, held, width, refused = measure(case, given.draws, given.seed)
        figures = f"{truth:+.3f} | {held:.1%} | {width:.3f} | {refused:.1%}"
        print(f"| {name} | `{case[1]}` | {case[4]:,} | {figures} |", flush=True)
