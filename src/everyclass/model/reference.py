"""Summaries of the rows that a model was measured on, and how new rows compare with them.

They are histograms, a few principal directions and mean probabilities, and no row of the user's.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import chdtrc, xlogy

from everyclass.data.checks.sample import Scale, spans_of
from everyclass.data.columns import DateColumn, DimensionColumn
from everyclass.data.dataset import Batch
from everyclass.data.plan import Plan
from everyclass.errors import listed
from everyclass.goals.calibration import softmax
from everyclass.goals.confusion import effective_rows, ratio
from everyclass.goals.prior import likeliest_mix
from everyclass.model.parts import Part

BINS = 12  # the first and the last are for values far outside the range
CHANCE = 0.002  # of a false alarm from each kind of check
EMBEDDING = "the embedding"
_AXES, _DIRECTIONS, _UNUSUAL = 6, 24, 0.02
_WATCHED_ROWS, _FEWEST_WATCHED = 256, 100


@dataclass(frozen=True, eq=False)
class ClassShares(Part):
    """The estimated `shares` of so many independent `rows`, and the `mean` and `variance` of their
    class probabilities under those shares.
    """

    name: ClassVar[str] = "class_shares"

    shares: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    rows: np.ndarray
    independence: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, mix: np.ndarray, rows: float, worth: float) -> ClassShares:
        shares = likeliest_mix(scores, mix)
        found = softmax(scores + np.log(shares))
        return cls(
            shares, found.mean(axis=0), found.var(axis=0), np.array([rows]), np.array([worth])
        )


@dataclass(frozen=True, eq=False)
class Reference(Part):
    """A *measure* is a plain column's value, or a place along one of the `axes` of an embedding.

    Each has its column among `owners`, the `edges` of its bins, and `counts` of independent rows
    by bin, with the missing ones last. `single` is the share of rows whose category no other has.
    A row is *unusual* beyond the `limit` of its distance under probabilistic PCA: `directions`
    with their `variances`, the last of which is for all other directions.
    """

    name: ClassVar[str] = "reference"

    sources: np.ndarray
    axes: np.ndarray
    owners: np.ndarray
    edges: np.ndarray
    counts: np.ndarray
    single: np.ndarray
    is_category: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    directions: np.ndarray
    variances: np.ndarray
    limit: np.ndarray
    usual_counts: np.ndarray

    def __post_init__(self) -> None:
        count, width = len(self.sources) + len(self.axes), len(self.centre)
        shapes = self.edges.shape, self.counts.shape, self.owners.shape, self.directions.shape
        wanted = (count, BINS - 1), (count, BINS + 1), (count,), (len(self.variances) - 1, width)
        if shapes != wanted or self.axes.shape[1] != width or (self.sources >= width).any():
            raise ValueError("its arrays do not fit together")

    @classmethod
    def of(cls, plan: Plan, inputs: np.ndarray, weights: np.ndarray, worth: float) -> Reference:
        """Directions come from one half of the rows and are tried on the other, as on new rows."""
        scale, plain, blocks = Scale.of(plan, inputs), {}, {}
        spans = list(spans_of(plan).values())
        for at, (column, span) in enumerate(zip(plan.columns, spans, strict=True)):
            if isinstance(column, DimensionColumn):
                blocks[0] = slice(None)
            elif plan.embedded[span.start]:
                blocks[at] = span
            else:
                plain[at] = span.start
            if isinstance(column, DateColumn):
                scale.spread[span] = 0
        first = scale.apply(inputs[::2]).clip(-10, 10)
        axes, owners = [np.empty((0, first.shape[1]))], list(plain)
        for at, span in blocks.items():
            own = _directions(first[:, span], _AXES)
            axes.append(np.zeros((len(own), first.shape[1])))
            axes[-1][:, span], owners = own, owners + [at] * len(own)
        directions = _directions(first, _DIRECTIONS)
        variances = np.mean((first @ directions.T) ** 2, axis=0)
        rest = (np.mean(first**2, axis=0).sum() - variances.sum()) / max(
            first.shape[1] - len(variances), 1
        )
        made = cls(
            np.array(list(plain.values()), dtype=np.int64),
            np.vstack(axes).astype(np.float32),
            np.array(owners, dtype=np.int64),
            np.zeros((len(owners), BINS - 1)),
            np.zeros((len(owners), BINS + 1)),
            np.zeros(len(owners)),
            scale.is_category.astype(np.uint8),
            scale.centre,
            scale.spread,
            directions.astype(np.float32),
            np.maximum(np.append(variances, rest), 0.02),
            np.zeros(1),
            np.zeros(2),
        )
        return made._counted(plan, inputs, weights, worth)

    def _counted(
        self, plan: Plan, inputs: np.ndarray, weights: np.ndarray, worth: float
    ) -> Reference:
        def tallied(bins: np.ndarray, rows: slice, size: int) -> np.ndarray:
            own = weights[rows]
            total = worth * effective_rows(len(own), own, None)
            return np.bincount(bins[rows], own, size) * total / own.sum()

        scaled, second = self.scaled(inputs), slice(1, None, 2)
        values, distances = self.measures(inputs, scaled), self.blame(scaled).sum(axis=1)
        rows = [slice(None)] * len(self.sources) + [second] * len(self.axes)
        edges, single = np.full_like(self.edges, np.inf), np.zeros_like(self.single)
        for at, owner in enumerate(self.owners):
            own, column = values[rows[at], at], plan.columns[owner]
            own = own[~np.isnan(own)]
            # Time moves on, so only its absence is news.
            if len(own) and not isinstance(column, DateColumn) and column.name != plan.time:
                edges[at] = _edges(own)
            if at < len(self.sources) and self.is_category[self.sources[at]]:
                single[at] = np.sum(np.unique(own, return_counts=True)[1] == 1) / len(values)
                edges[at, [0, -1]] = -np.inf, np.inf
        made = replace(self, edges=edges, single=single)
        counts = [tallied(*pair, BINS + 1) for pair in zip(made.bins(values).T, rows, strict=True)]
        limit = np.quantile(distances[second], 1 - _UNUSUAL, method="higher") * 1.001
        usual = tallied((distances >= limit / 1.002).astype(int), second, 2)
        usual = usual.sum() * np.array([1 - (share := min(usual[1] / usual.sum(), 0.1)), share])
        return replace(made, counts=np.array(counts), limit=np.array([limit]), usual_counts=usual)

    def scaled(self, inputs: np.ndarray) -> np.ndarray:
        return Scale(self.is_category > 0, self.centre, self.spread).apply(inputs).clip(-10, 10)

    def measures(self, inputs: np.ndarray, scaled: np.ndarray) -> np.ndarray:
        along = scaled @ self.axes.T
        along[np.isnan(inputs[:, np.abs(self.axes).argmax(axis=1)])] = np.nan
        return np.hstack([inputs[:, self.sources], along])

    def bins(self, values: np.ndarray) -> np.ndarray:
        bins = np.zeros(values.shape, dtype=np.int64)
        for edge in self.edges.T:
            bins += values > edge
        return np.where(np.isnan(values), BINS, bins)

    def blame(self, scaled: np.ndarray) -> np.ndarray:
        """Each feature's part of each row's squared distance."""
        weights = (1 / self.variances).astype(np.float32)
        along = (scaled @ self.directions.T) * (weights[:-1] - weights[-1])
        return scaled * (along @ self.directions + scaled * weights[-1])

    def column_name(self, plan: Plan, measure: int) -> str:
        column = plan.columns[self.owners[measure]]
        return EMBEDDING if isinstance(column, DimensionColumn) else column.name


def _directions(scaled: np.ndarray, most: int) -> np.ndarray:
    """Far fewer than the rows, so that none can be read back."""
    from sklearn.utils.extmath import randomized_svd

    count = min(most, scaled.shape[1], max(len(scaled) // 10, 1))
    return randomized_svd(scaled, count, n_iter=3, random_state=0)[2]


def _edges(values: np.ndarray) -> np.ndarray:
    """Midway between values, for bins of about equal shares. Unused bins are empty."""
    distinct = np.unique(values).astype(float)
    cuts = np.arange(len(distinct) - 1)
    if len(distinct) > BINS - 2:
        count = int(np.clip(len(values) // 10, 2, BINS - 2))
        quantiles = np.quantile(values, np.arange(1, count) / count, method="lower")
        cuts = np.unique(np.searchsorted(distinct, quantiles).clip(max=len(distinct) - 2))
    margin = np.ptp(distinct) / 4 or 0.5
    inner = (distinct[cuts] + distinct[cuts + 1]) / 2
    highest = np.full(BINS - 2 - len(inner), distinct[-1] + margin)
    return np.concatenate([[distinct[0] - margin], inner, highest])


class Tally:
    """Counts of new rows, as a `Reference` has them."""

    def __init__(self, reference: Reference) -> None:
        self.reference = reference
        self.counts, self.usual_counts = np.zeros_like(reference.counts), np.zeros(2)
        self.blame = np.zeros(len(reference.centre))

    def add(self, inputs: np.ndarray) -> None:
        reference = self.reference
        scaled = reference.scaled(inputs)
        cells = reference.bins(reference.measures(inputs, scaled))
        cells += np.arange(len(self.counts)) * (BINS + 1)
        self.counts += np.bincount(cells.ravel(), minlength=self.counts.size).reshape(-1, BINS + 1)
        blame = reference.blame(scaled)
        is_unusual = blame.sum(axis=1) > reference.limit[0]
        self.usual_counts += np.bincount(is_unusual, minlength=2)
        self.blame += blame[is_unusual].sum(axis=0)

    def blamed(self, plan: Plan) -> list[str]:
        """The columns that do most to make rows unusual."""
        if isinstance(plan.columns[0], DimensionColumn):
            return [EMBEDDING]
        parts = {name: self.blame[span].sum() for name, span in spans_of(plan).items()}
        ranked = sorted(parts, key=lambda name: -parts[name])
        return [name for name in ranked[:3] if parts[name] >= parts[ranked[0]] / 2]


def change(before: np.ndarray, now: np.ndarray, tests: int = 1) -> np.ndarray:
    """The share of rows that would have to move to another bin, for counts along the last axis.

    It is 0 where a G-test cannot tell it from chance among so many `tests`, and otherwise less the
    part that chance gives.
    """
    both, sizes = before + now, [own.sum(axis=-1, keepdims=True) for own in (before, now)]
    shares, pooled = (
        [ratio(before, sizes[0]), ratio(now, sizes[1])],
        ratio(both, sizes[0] + sizes[1]),
    )
    g = 2 * (xlogy(before, ratio(shares[0], pooled)) + xlogy(now, ratio(shares[1], pooled))).sum(-1)
    p_value = chdtrc(np.maximum((both > 0).sum(axis=-1) - 1, 1), np.maximum(g, 0))
    noise = pooled * (1 - pooled) * (1 / np.maximum(sizes[0], 1) + 1 / np.maximum(sizes[1], 1))
    moved = np.sqrt(np.maximum((shares[1] - shares[0]) ** 2 - noise, 0)).sum(axis=-1) / 2
    return moved * (p_value < CHANCE / tests)


def watched(batches: Iterator[Batch], plan: Plan, reference: Reference | None) -> Iterator[Batch]:
    """Passes them on, and at the end warns if a few rows of each were grossly off."""
    if reference is None:
        yield from batches
        return
    tally = Tally(reference)
    for batch in batches:
        if len(readable := np.flatnonzero(~batch.unreadable)) >= _FEWEST_WATCHED:
            tally.add(batch.rows.inputs[readable[:: len(readable) // _WATCHED_ROWS + 1]])
        yield batch
    if not tally.usual_counts.any():
        return
    missing = [own[:, -1] / own.sum(axis=1) for own in (reference.counts, tally.counts)]
    moved = change(reference.counts, tally.counts, len(tally.counts))
    is_off = (moved > 0.65) | ((moved > 0) & (missing[1] - missing[0] > 0.3))
    names = [reference.column_name(plan, at) for at in np.flatnonzero(is_off).tolist()]
    if not names and change(reference.usual_counts, tally.usual_counts) > 0.5:
        names = tally.blamed(plan)
    if names:
        logging.getLogger("everyclass").warning(
            "These rows are far from those that the model was measured on, in "
            f"{listed(list(dict.fromkeys(names)))}, so its figures may not hold for them. "
            "`everyclass monitor` says more."
        )
