"""The figures a user can ask to improve: each gives its value and its gradient in R."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from everyclass.errors import InputError
from everyclass.goals.confusion import Confusion, rates_gradient, ratio

# Gradients are taken at a recall of at least this: at 0 those of G-mean and H-mean blow up.
_LEAST_RECALL = 0.02

Value = Any  # a float, or an array of them for a batch of matrices


def _filled(values: np.ndarray) -> np.ndarray:
    """A class that was not measured counts as an average one, so it keeps its say."""
    known = ~np.isnan(values)
    return np.where(known, values, values[known].mean() if known.any() else 0.5)


def _mean(values: np.ndarray) -> Value:
    """Over the classes that were measured."""
    known = ~np.isnan(values)
    return ratio(np.where(known, values, 0).sum(axis=-1), known.sum(axis=-1), np.nan)[()]


@dataclass(frozen=True, eq=False)
class Worst:
    """The lowest mean recall among groups. `groups[subgroup, class]` numbers each cell's group."""

    groups: np.ndarray

    @property
    def size(self) -> int:
        return int(self.groups.max()) + 1

    def _cells(self, confusion: Confusion) -> tuple[np.ndarray, np.ndarray]:
        if len(self.groups) == 1:
            return confusion.recall, confusion.rows
        return confusion.cell_recall.ravel(), confusion.cell_rows.ravel()

    def recalls(self, confusion: Confusion) -> np.ndarray:
        recall, rows = self._cells(confusion)
        groups = self.groups.ravel()
        measured = np.bincount(groups, rows > 0)
        return ratio(np.bincount(groups, np.nan_to_num(recall)), measured, np.nan)

    def rows(self, confusion: Confusion) -> np.ndarray:
        return np.bincount(self.groups.ravel(), self._cells(confusion)[1])

    def cell_weights(self, multipliers: np.ndarray) -> np.ndarray:
        """Each cell takes its group's multiplier over the group's size."""
        return (multipliers / np.bincount(self.groups.ravel()))[self.groups]

    def value(self, confusion: Confusion) -> Value:
        recalls = self.recalls(confusion)
        return float(np.nanmin(recalls)) if not np.isnan(recalls).all() else np.nan


@dataclass(frozen=True, eq=False)
class MeanRecall:
    """The power mean of the recalls of `members`: plain at 1, geometric at 0, harmonic at -1."""

    members: np.ndarray
    power: int = 1

    def _of(self, recall: np.ndarray) -> Value:
        with np.errstate(divide="ignore"):
            if self.power == 0:
                return np.exp(_mean(np.log(recall)))
            return _mean(recall**self.power) ** (1 / self.power)

    def value(self, confusion: Confusion) -> Value:
        return self._of(confusion.recall[..., self.members])

    def gradient(self, confusion: Confusion) -> np.ndarray:
        recall = np.maximum(_filled(confusion.recall), _LEAST_RECALL)
        slopes = (recall / self._of(recall[self.members])) ** (self.power - 1)
        return np.diag(slopes * self.members / self.members.sum())


class QMean:
    """1 − sqrt(mean (1 − recall)²)."""

    def value(self, confusion: Confusion) -> Value:
        return 1 - _mean((1 - confusion.recall) ** 2) ** 0.5

    def gradient(self, confusion: Confusion) -> np.ndarray:
        missed = np.maximum(1 - _filled(confusion.recall), _LEAST_RECALL)
        return np.diag(missed / (len(missed) * np.sqrt(np.mean(missed**2))))


class Accuracy:
    def value(self, confusion: Confusion) -> Value:
        return confusion.hits.sum(axis=-1) if confusion.measured.any() else np.nan

    def gradient(self, confusion: Confusion) -> np.ndarray:
        return np.diag(confusion.mix)


@dataclass(frozen=True, eq=False)
class Overlap:
    """The mean over `members` of hits / (hits + a·misses + b·false alarms).

    (a, b) is (½, ½) for F1, (1, 1) for IoU and (0, 1) for precision.
    """

    members: np.ndarray
    miss_weight: float
    alarm_weight: float

    def _bottom(self, hits: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return hits + self.miss_weight * (actual - hits) + self.alarm_weight * (predicted - hits)

    def value(self, confusion: Confusion) -> Value:
        bottom = self._bottom(confusion.hits, confusion.shares, confusion.predicted)
        counts = self.members & confusion.measured
        return _mean(np.where(counts, ratio(confusion.hits, bottom), np.nan))

    def gradient(self, confusion: Confusion) -> np.ndarray:
        mix = np.maximum(confusion.mix, 1e-12)
        hits = mix * _filled(confusion.recall)
        bottom = self._bottom(hits, mix, np.maximum(confusion.predicted, hits))
        if not self.miss_weight:
            # Half a false alarm more, or the best precision is that of the one surest row.
            bottom = bottom + 0.5 * mix / np.maximum(confusion.rows, 1)
        weight = self.members / self.members.sum() / bottom
        by_hits = weight * (1 - (1 - self.miss_weight - self.alarm_weight) * hits / bottom)
        return rates_gradient(by_hits * mix, -weight * self.alarm_weight * hits / bottom, mix)


@dataclass(frozen=True, eq=False)
class Cost:
    """The mean cost per row: the one figure where less is better."""

    costs: np.ndarray

    def value(self, confusion: Confusion) -> Value:
        per_class = (confusion.rates * self.costs).sum(axis=-1)
        return (confusion.shares * per_class).sum(axis=-1) if confusion.measured.any() else np.nan

    def gradient(self, confusion: Confusion) -> np.ndarray:
        """Of the saving, scaled to a range of 1 so that the costs' unit steers nothing."""
        span = confusion.mix @ np.ptp(self.costs, axis=1)
        return -confusion.mix[:, None] * self.costs / (span or 1.0)


@dataclass(frozen=True, eq=False)
class Custom:
    """A user's function of the joint confusion matrix (rows are truth, entries sum to 1).

    It may be written for numpy arrays or for torch tensors.
    """

    function: Callable[[Any], Any]
    takes_tensors: bool

    @classmethod
    def of(cls, function: Callable[[Any], Any], n_classes: int) -> Custom:
        """Try the function on a sample matrix, before any training is spent on it."""
        sample = Confusion.of(np.eye(n_classes) + 1 / n_classes)
        problems = {}
        for library in ("numpy", "torch"):
            figure = cls(function, takes_tensors=library == "torch")
            try:
                if np.isfinite(figure.value(sample)) and np.isfinite(figure.gradient(sample)).all():
                    return figure
                problems[library] = "its value or gradient is not finite"
            except Exception as error:
                problems[library] = f"{type(error).__name__}: {error}"
        problem = "; ".join(f"with {library}, {what}" for library, what in problems.items())
        raise InputError(
            f"The objective function fails on a {n_classes} x {n_classes} confusion matrix "
            f"({problem}). It must take a numpy array or a torch tensor and return one number."
        )

    def value(self, confusion: Confusion) -> Value:
        joints = confusion.shares[..., None] * confusion.rates
        return self._of(joints) if joints.ndim == 2 else np.array(list(map(self._of, joints)))

    def _of(self, joint: np.ndarray) -> float:
        with np.errstate(all="ignore"):
            if not self.takes_tensors:
                return float(self.function(joint))
            import torch

            return float(self.function(torch.from_numpy(joint)))

    def gradient(self, confusion: Confusion) -> np.ndarray:
        mix = np.maximum(confusion.mix, 1e-9)
        rates = np.where(confusion.measured[:, None], confusion.rates, np.eye(len(mix)))
        # No empty row or column, where a ratio in the function would be 0 / 0.
        joint = mix[:, None] * (0.99 * rates + 0.01 / len(mix))
        slopes = self._autograd(joint) if self.takes_tensors else self._differences(joint)
        gradient = np.nan_to_num(mix[:, None] * slopes, posinf=0, neginf=0)
        return gradient / (np.ptp(gradient, axis=1).sum() or 1.0)

    def _autograd(self, joint: np.ndarray) -> np.ndarray:
        import torch

        with torch.enable_grad():
            tensor = torch.tensor(joint, requires_grad=True)
            return torch.autograd.grad(self.function(tensor), tensor)[0].numpy()

    def _differences(self, joint: np.ndarray) -> np.ndarray:
        here, slopes = float(self.function(joint.copy())), np.empty_like(joint)
        for cell in np.ndindex(joint.shape):
            moved, nudge = joint.copy(), 1e-6 * joint[cell[0]].sum()
            moved[cell] += nudge
            slopes[cell] = (float(self.function(moved)) - here) / nudge
        return slopes


Smooth = MeanRecall | QMean | Accuracy | Overlap | Cost | Custom
Figure = Worst | Smooth
