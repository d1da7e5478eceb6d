"""How near each objective comes to the best that any classifier can do, on three Gaussians."""

import argparse
from itertools import product

import gaussians
import harness
import numpy as np
import pandas as pd
from scipy.optimize import minimize

import everyclass

CENTRES = np.array([[0, 0], [2.5, 0], [0, 2.5]])
LABELED = np.array([1500, 300, 60])
MIX = LABELED / LABELED.sum()
COSTS = np.array([[0, 1, 1], [4, 0, 2], [20, 10, 0]])
GOALS = [
    *[(name, None) for name in gaussians.figures(np.eye(3), MIX) if "[" not in name],
    ("f1[c2]", None),
    ("recall[c2]", "precision[c2]>=0.4"),
    ("precision[c2]", "recall[c2]>=0.8"),
    ("mean-recall", "coverage[c2]>=0.25"),
]


def optimum(objective, requirement):
    """The best rule is linear in the true densities, so search those on a fine grid."""
    axis = np.linspace(-4.5, 7, 160)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 1, 2)
    grid = grid + np.random.default_rng(0).uniform(-0.036, 0.036, grid.shape)
    densities = np.exp(-((grid - CENTRES) ** 2).sum(axis=2) / 2)
    densities /= densities.sum(axis=0)

    def figures(gain):
        return gaussians.figures(densities.T @ np.eye(3)[(densities @ gain).argmax(1)], MIX, COSTS)

    if objective == "cost":
        return figures(-MIX[:, None] * COSTS)["cost"]

    def shortfall(point):
        reached = figures(np.diag(np.exp([0, *point[:2]])) + np.outer(MIX, [0, *point[2:]]))
        name, bound = (requirement or "accuracy>=0").split(">=")
        return 50 * max(0, float(bound) - reached[name]) - reached[objective]

    starts = sorted(product(range(-4, 3), range(-4, 3), [0], [0]), key=shortfall)[:3]
    simplices = (np.vstack([start, start + np.diag([0.7, 0.7, 0.1, 0.1])]) for start in starts)
    return -min(
        minimize(shortfall, s[0], method="Nelder-Mead", options={"initial_simplex": s}).fun
        for s in simplices
    )


def run(objective, requirement, seed):
    if seed is None:
        return {"value": optimum(objective, requirement)}
    rng = np.random.default_rng(seed)
    model = everyclass.fit(
        gaussians.training_rows(CENTRES, LABELED, 3 * LABELED, rng),
        objective=objective,
        require=requirement or (),
        assure=False,
        costs=COSTS if objective == "cost" else None,
        seed=seed,
    )
    reached = gaussians.figures(gaussians.true_rates(model, CENTRES, rng, 10_000), MIX, COSTS)
    return {"value": reached[objective], "required": reached.get(str(requirement).split(">=")[0])}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    harness.add_arguments(parser, "optimum")
    arguments = parser.parse_args()
    runs = [
        {"objective": objective, "requirement": requirement, "seed": seed}
        for seed in [None, *range(arguments.seeds)]
        for objective, requirement in GOALS
    ]
    results, rows = (
        pd.DataFrame(harness.collect(run, runs, arguments)).fillna({"requirement": ""}),
        [],
    )
    for (objective, requirement), own in results.groupby(["objective", "requirement"], sort=False):
        best, reached = own["value"].iloc[0], own["value"].iloc[1:].mean()
        gap = f"{reached / best - 1:.1%}" if objective == "cost" else f"{best - reached:.3f}"
        bound = requirement and f"`{requirement}`: {own['required'].mean():.3f}"
        rows.append([f"`{objective}`", bound, f"{best:.3f}", f"{reached:.3f}", gap])
    harness.print_table(["objective", "requirement", "optimum", "reached", "gap"], rows)


if __name__ == "__main__":
    main()
