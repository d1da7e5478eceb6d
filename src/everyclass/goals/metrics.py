"""The metrics that can be an objective: each gives its value and its gradient in R."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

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
class Scope:
    """What a metric is made for. `members` marks the class in its brackets, or else all."""

    members: np.ndarray
    tail: np.ndarray
    costs: np.ndarray | None
    n_subgroups: int


OBJECTIVES: dict[str, type[Metric]] = {}


class Metric:
    """A subclass with a `name` is an objective: flags, help and reports find it by that.

    `title` and `meaning` need no knowledge of the method. `sign` is -1 where less is better, and
    `least` is the worst that sign · value can be. A linear metric has one gradient everywhere.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    meaning: ClassVar[str]
    sign, is_share, is_linear = 1, True, False

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            OBJECTIVES[cls.name] = cls

    @classmethod
    def of(cls, scope: Scope) -> Metric:
        return cls()

    @classmethod
    def multiplier_names(cls, classes: Sequence[str], subgroups: Sequence[str]) -> Sequence[str]:
        return ()

    @property
    def least(self) -> float:
        return 0.0

    def value(self, confusion: Confusion) -> Value:
        """Of one confusion matrix, or of each in a batch."""
        raise TypeError(f"{type(self).__name__} has no value")

    def gradient(self, confusion: Confusion) -> np.ndarray:
        """∂value/∂R, with R[i, j] = P(predict j | true i)."""
        raise TypeError(f"{type(self).__name__} is not smooth")


@dataclass(frozen=True, eq=False)
class Worst(Metric):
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


class MinRecall(Worst):
    name, title = "min-recall", "Recall of the weakest class"
    meaning = "The model finds some share of each class's rows. This is the lowest of those shares."

    @classmethod
    def of(cls, scope: Scope) -> Metric:
        return cls(np.arange(len(scope.members))[None])

    @classmethod
    def multiplier_names(cls, classes: Sequence[str], subgroups: Sequence[str]) -> Sequence[str]:
        return classes


class MinHeadTailRecall(Worst):
    name, title = "min-head-tail-recall", "Recall of the weaker group of classes"
    meaning = "The common classes and the rare ones each have a mean recall. This is the lower one."

    @classmethod
    def of(cls, scope: Scope) -> Metric:
        return cls(scope.tail[None].astype(int))

    @classmethod
    def multiplier_names(cls, classes: Sequence[str], subgroups: Sequence[str]) -> Sequence[str]:
        return ["common classes", "rare classes"]


class MinSubgroupRecall(Worst):
    name, title = "min-subgroup-recall", "Recall of the weakest class in any subgroup"
    meaning = (
        "Of each class's rows in each subgroup the model finds some share. This is the lowest."
    )

    @classmethod
    def of(cls, scope: Scope) -> Metric:
        if not (count := scope.n_subgroups):
            raise InputError(f"The objective {cls.name!r} needs a column. Name it with --subgroup.")
        return cls(np.arange(count * len(scope.members)).reshape(count, -1))

    @classmethod
    def multiplier_names(cls, classes: Sequence[str], subgroups: Sequence[str]) -> Sequence[str]:
        return [f"{name} in {subgroup}" for subgroup in subgroups for name in classes]


@dataclass(frozen=True, eq=False)
class PowerMean(Metric):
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


class MeanRecall(PowerMean):
    name, title = "mean-recall", "Mean recall"
    meaning = "The share of a class's rows that the model finds, with every class counting alike."
    is_linear = True

    @classmethod
    def of(cls, scope: Scope) -> Metric:
        return cls(scope.members)


class Recall(PowerMean):
    name, title = "recall[CLASS]", "Recall of {}"
    meaning = "The share of this class's rows that the model finds."

    @classmethod
    def of(cls, scope: Scope) -> Metric:
        return cls(scope.members)


class GMean(PowerMean):
    name, title = "g-mean", "Geometric mean of the recalls"
    meaning = "An average that falls quickly if any class is missed."

    @classmethod
    def of(cls, scope: Scope) -> Metric:
        return cls(scope.members, power=0)


class HMean(PowerMean):
    name, title = "h-mean", "Harmonic mean of the recalls"
    meaning = "An average that stays close to the weakest classes."

    @classmethod
    def of(cls, scope: Scope) -> Metric:
        return cls(scope.members, power=-1)


class QMean(Metric):
    """1 − sqrt(mean (1 − recall)²)."""

    name, title = "q-mean", "Quadratic mean of the recalls"
    meaning = "An average in which large misses count the most."

    def value(self, confusion: Confusion) -> Value:
        return 1 - _mean((1 - confusion.recall) ** 2) ** 0.5

    def gradient(self, confusion: Confusion) -> np.ndarray:
        missed = np.maximum(1 - _filled(confusion.recall), _LEAST_RECALL)
        return np.diag(missed / (len(missed) * np.sqrt(np.mean(missed**2))))


class Accuracy(Metric):
    name, title, meaning = "accuracy", "Accuracy", "The share of all rows that get the right class."
    is_linear = True

    def value(self, confusion: Confusion) -> Value:
        return confusion.hits.sum(axis=-1) if confusion.measured.any() else np.nan

    def gradient(self, confusion: Confusion) -> np.ndarray:
        return np.diag(confusion.mix)


@dataclass(frozen=True, eq=False)
class Overlap(Metric):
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


class MacroF1(Overlap):
    name, title = "macro-f1", "Mean F1 score"
    meaning = "High only if each class's rows are found, and with few false alarms."

    @classmethod
    def of(cls, scope: Scope) -> Metric:
        return cls(scope.members, 0.5, 0.5)


class F1(MacroF1):
    name, title = "f1[CLASS]", "F1 score of {}"
    meaning = "High only if this class's rows are found, and with few false alarms."


class MeanIou(Overlap):
    name, title = "mean-iou", "Mean overlap"
    meaning = "Of the rows that are of a class or predicted as it, the share that are both."

    @classmethod
    def of(cls, scope: Scope) -> Metric:
        return cls(scope.members, 1.0, 1.0)


class Precision(Overlap):
    name, title = "precision[CLASS]", "Precision of {}"
    meaning = "How often the model is right when it predicts this class."

    @classmethod
    def of(cls, scope: Scope) -> Metric:
        return cls(scope.members, 0.0, 1.0)


@dataclass(frozen=True, eq=False)
class Cost(Metric):
    """The mean cost per row: the one metric where less is better."""

    name, title = "cost", "Mean cost per row"
    meaning = "Each mistake is priced as given. Lower is better."
    sign, is_share, is_linear = -1, False, True

    costs: np.ndarray

    @classmethod
    def of(cls, scope: Scope) -> Metric:
        if scope.costs is None or scope.costs.shape != (len(scope.members),) * 2:
            raise InputError("The objective 'cost' needs a cost matrix. Give one with --costs.")
        return cls(scope.costs)

    @property
    def least(self) -> float:
        return -float(self.costs.max())

    def value(self, confusion: Confusion) -> Value:
        per_class = (confusion.rates * self.costs).sum(axis=-1)
        return (confusion.shares * per_class).sum(axis=-1) if confusion.measured.any() else np.nan

    def gradient(self, confusion: Confusion) -> np.ndarray:
        """Of the saving, scaled to a range of 1 so that the costs' unit steers nothing."""
        span = confusion.mix @ np.ptp(self.costs, axis=1)
        return -confusion.mix[:, None] * self.costs / (span or 1.0)


@dataclass(frozen=True, eq=False)
class Custom(Metric):
    """A user's function of the joint confusion matrix (rows are truth, entries sum to 1).

    It may be written for numpy arrays or for torch tensors.
    """

    title, meaning = "Custom goal", "A function of the confusion matrix. Higher is better."
    is_share, least = False, -1e6  # nothing says how low it goes

    function: Callable[[Any], Any]
    takes_tensors: bool

    @classmethod
    def tried(cls, function: Callable[[Any], Any], n_classes: int) -> Custom:
        """Try the function on a sample matrix, before any training is spent on it."""
        sample = Confusion.of(np.eye(n_classes) + 1 / n_classes)
        problems = {}
        for library in ("numpy", "torch"):
            metric = cls(function, takes_tensors=library == "torch")
            try:
                if np.isfinite(metric.value(sample)) and np.isfinite(metric.gradient(sample)).all():
                    return metric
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


def kind_of(objective: str) -> type[Metric]:
    """By a goal's name, such as recall[fraud]."""
    kind, bracket, _ = objective.partition("[")
    return OBJECTIVES.get(kind + "[CLASS]" * bool(bracket), Custom)
