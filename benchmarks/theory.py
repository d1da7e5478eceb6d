"""Theorem 5 and Example 9 of the paper, simulated on mixtures of three Gaussians N(m, I/d)."""

import argparse
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from PIL import Image

from everyclass.csst import theory

WEIGHTS = np.diag([0.2, 0.3, 0.5])
SHARES, CLASSES = WEIGHTS.diagonal(), len(WEIGHTS)
REACH = 2.0  # the paper's h = 2r√d
DIMENSION, DISTANCES = 16, (1.25, 2.0)
POOL_ROWS, FRESH_ROWS = 4_000, 100_000
TILTS, FLIPS = np.linspace(0.1, 0.7, 12), (0.0, 0.1)
BLUE, ORANGE = "#0072b2", "#d55e00"


@dataclass(frozen=True)
class Linear:
    """Predicts argmax(x @ slopes.T + offsets)."""

    slopes: torch.Tensor
    offsets: torch.Tensor

    def scores(self, points):
        return points @ self.slopes.T + self.offsets

    def predict(self, points):
        return self.scores(points).argmax(dim=1)

    def depth(self, points, codes):
        """How far each point lies inside the region of its code; negative outside."""
        scores, own = self.scores(points), torch.eye(CLASSES, dtype=points.dtype)
        gaps = (self.slopes[:, None] - self.slopes).square().sum(dim=2).add(own).sqrt()
        leads = (scores.gather(1, codes[:, None]) - scores) / gaps[codes]
        return leads.masked_fill(own[codes] > 0, torch.inf).amin(dim=1)


@dataclass(frozen=True)
class Mixture:
    dimension: int
    distance: float  # between any two means

    @property
    def means(self):
        return np.eye(CLASSES, self.dimension) * self.distance / np.sqrt(2)

    @property
    def radius(self):
        return REACH / (2 * np.sqrt(self.dimension))

    def draw(self, rows, rng):
        """From Σ_i w_ii P_i, on which plain rates are the weighted ones and need no labels."""
        truth = rng.choice(CLASSES, rows, p=SHARES)
        noise = rng.standard_normal((rows, self.dimension)) / np.sqrt(self.dimension)
        return torch.from_numpy(self.means[truth] + noise), truth

    def best_for(self, means):
        """The classifier of least weighted error, if these were the means."""
        offsets = np.log(SHARES) / self.dimension - (means**2).sum(axis=1) / 2
        return Linear(torch.from_numpy(means), torch.from_numpy(offsets))

    def measure(self, classifier, points, truth):
        """Error, and inconsistency over every move within the radius."""
        predicted = classifier.predict(points)
        changes = (classifier.depth(points, predicted) < self.radius).numpy()
        error = theory.weighted_error(WEIGHTS, truth, predicted.numpy())
        return error, theory.weighted_inconsistency(WEIGHTS, truth, changes)


def self_train(mixture, points, pseudo_labels, factors):
    """Minimise the objective from two starts, and keep the end at which it is truly lower."""

    def copying(learner):
        return torch.nn.functional.cross_entropy(learner.scores(points), pseudo_labels)

    def objective(learner, softness=1e-9):
        """Each rate counts a step function, here smoothed into a sigmoid."""
        width = softness * mixture.radius
        disagrees = torch.sigmoid(-learner.depth(points, pseudo_labels) / width)
        depth = learner.depth(points, learner.predict(points))
        changes = torch.sigmoid((mixture.radius - depth) / width)
        return factors[0] * disagrees.mean() + factors[1] * changes.mean()

    def annealed(learner):
        for softness in (0.5, 0.2, 0.1):
            learner = minimise(partial(objective, softness=softness), learner)
        return learner

    centres = np.array([points[pseudo_labels == k].numpy().mean(axis=0) for k in range(CLASSES)])
    by_centres = mixture.best_for(centres)
    return min(map(annealed, (minimise(copying, by_centres), by_centres)), key=objective)


def minimise(loss, start):
    scale = start.slopes.norm()  # it changes no prediction, but a large one shrinks the gradient
    parameters = [(values / scale).requires_grad_() for values in (start.slopes, start.offsets)]
    optimiser = torch.optim.LBFGS(parameters, max_iter=25, line_search_fn="strong_wolfe")

    def step():
        optimiser.zero_grad()
        (value := loss(Linear(*parameters))).backward()
        return value.detach()

    optimiser.step(step)
    return Linear(*(values.detach() for values in parameters))


def trial(mixture, tilt, flips, rng):
    """The pseudo-labeler has wrong means, and gives a share `flips` of the rows a wrong class."""
    moved = tilt * mixture.distance * rng.standard_normal(mixture.means.shape) / 2
    tilted, best = mixture.best_for(mixture.means + moved), mixture.best_for(mixture.means)

    def pseudo_label(points):
        shifts = (rng.random(len(points)) < flips) * rng.integers(1, CLASSES, len(points))
        return (tilted.predict(points) + torch.from_numpy(shifts)) % CLASSES

    fresh, truth = mixture.draw(FRESH_ROWS, rng)
    pseudo_labels = pseudo_label(fresh).numpy()
    pseudo_error = theory.weighted_error(WEIGHTS, truth, pseudo_labels)
    best_error, best_inconsistency = mixture.measure(best, fresh, truth)
    mass = (pseudo_error + best_error) / WEIGHTS.sum()
    expansion = theory.gaussian_expansion(mass, mixture.radius, mixture.dimension)
    factors = theory.objective_weights(expansion)
    pool = mixture.draw(POOL_ROWS, rng)[0]
    learnt = self_train(mixture, pool, pseudo_label(pool), factors)

    def objective(classifier):
        predicted = classifier.predict(fresh).numpy()
        disagreement = theory.weighted_disagreement(WEIGHTS, truth, predicted, pseudo_labels)
        return np.dot(factors, [disagreement, mixture.measure(classifier, fresh, truth)[1]])

    def worst_recall(predicted):
        return min((predicted[truth == code] == code).mean() for code in range(CLASSES))

    return {
        "distance": mixture.distance,
        "flips": flips,
        "pseudo_error": pseudo_error,
        "error": mixture.measure(learnt, fresh, truth)[0],
        "bound": theory.error_bound(expansion, pseudo_error, best_error, best_inconsistency),
        "best_error": best_error,
        "best_inconsistency": best_inconsistency,
        "excess_objective": objective(learnt) - objective(best),
        "pseudo_worst_recall": worst_recall(pseudo_labels),
        "worst_recall": worst_recall(learnt.predict(fresh).numpy()),
    }


def summary(runs):
    covered = runs.dropna(subset="bound")
    return pd.Series(
        {
            "runs": len(runs),
            "expansion above 3": len(covered),
            "of those, within the bound": (covered["error"] <= covered["bound"]).sum(),
            "bound below the pseudo-labeler": (covered["bound"] < covered["pseudo_error"]).sum(),
            "error below the pseudo-labeler": (covered["error"] < covered["pseudo_error"]).sum(),
            "objective at most F*'s": (covered["excess_objective"] <= 0).sum(),
            "largest excess over F*'s": covered["excess_objective"].max(),
            "median pseudo-labeler's error": covered["pseudo_error"].median(),
            "median bound": covered["bound"].median(),
            "median error": covered["error"].median(),
            "error of F*": runs["best_error"].mean(),
            "inconsistency of F*": runs["best_inconsistency"].mean(),
            "other runs that improved": (runs["error"] < runs["pseudo_error"])
            .drop(covered.index)
            .sum(),
        }
    )


def plot_bound(runs):
    figure = Figure(figsize=(9, 3.9), layout="constrained")
    panels = figure.subplots(1, len(DISTANCES), sharex=True, sharey=True)
    for axes, (distance, group) in zip(panels, runs.groupby("distance"), strict=True):
        group = group.sort_values("pseudo_error")
        covered, outside = group[group["bound"].notna()], group[group["bound"].isna()]
        axes.plot("pseudo_error", "pseudo_error", ":k", data=group, label="no change")
        axes.plot("pseudo_error", "bound", color=ORANGE, data=covered, label="bound (γ > 3)")
        for rows, fill, label in ((covered, BLUE, "γ > 3"), (outside, "none", "γ ≤ 3")):
            # A run with no error on the fresh rows is drawn at one row's worth.
            errors = rows["error"].clip(lower=1 / FRESH_ROWS)
            style = {"color": BLUE, "markerfacecolor": fill, "markersize": 4}
            axes.plot(rows["pseudo_error"], errors, "o", label=f"self-trained, {label}", **style)
        axes.axhline(group["best_error"].mean(), color="grey", label="best classifier")
        axes.set(title=f"means {distance:g} apart", xlabel="pseudo-labeler's error", yscale="log")
    panels[0].set_ylabel("weighted error")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure


def best_rates(mixtures, rng):
    rates = [m.measure(m.best_for(m.means), *m.draw(FRESH_ROWS, rng)) for m in mixtures]
    table = pd.DataFrame(rates, columns=["error", "inconsistency"])
    return pd.concat([pd.DataFrame(mixtures), table], axis=1)


def plot_best(by_dimension, by_distance):
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    for axes, rates, varied in (
        (left, by_dimension, "dimension"),
        (right, by_distance, "distance"),
    ):
        for name, colour in (("inconsistency", ORANGE), ("error", BLUE)):
            axes.semilogy(varied, name, "o-", color=colour, data=rates)
    left.set(title="means 1 apart", xlabel="dimension", ylabel="of the best classifier")
    right.set(title=f"{DIMENSION} dimensions", xlabel="distance between means")
    left.legend()
    return figure


def save(figure, path):
    figure.savefig(path, dpi=100)
    Image.open(path).convert("RGB").quantize(64, Image.Quantize.MAXCOVERAGE).save(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs" / "paper")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    rng = np.random.default_rng(arguments.seed)

    settings = product(DISTANCES, TILTS, FLIPS)
    runs = pd.DataFrame(trial(Mixture(DIMENSION, d), t, f, rng) for d, t, f in settings)
    print(runs.groupby("distance").apply(summary).T.to_string(float_format="{:.3g}".format))
    failed = runs[runs["bound"].notna() & (runs["error"] > runs["best_error"] + 0.01)]
    print("Runs with an expansion above 3 that end far from F*:")
    print(failed.T.to_string(float_format="{:.3g}".format, header=False))
    save(plot_bound(runs), arguments.out / "theorem-5.png")

    by_dimension = best_rates([Mixture(d, 1.0) for d in (4, 8, 16, 24, 32, 40, 48)], rng)
    by_distance = best_rates([Mixture(DIMENSION, d) for d in np.arange(2, 8) / 4], rng)
    print(pd.concat([by_dimension, by_distance]).to_string(index=False, float_format="%.3g"))
    save(plot_best(by_dimension, by_distance), arguments.out / "example-9.png")


if __name__ == "__main__":
    main()
