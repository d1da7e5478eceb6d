"""Labeled rows that are no separate cases: exact copies, near copies and unnamed groups."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from everyclass.data import guessing
from everyclass.data.checks import traces
from everyclass.data.checks.sample import LEAST_ROWS, Finding, Sample, Scale, evenly
from everyclass.data.dataset import Dataset
from everyclass.data.folds import same_rows
from everyclass.data.sampling import NO_GROUP, cases
from everyclass.errors import listed, quoted
from everyclass.goals.confusion import effective_rows, ratio

_MOST_QUERIES, _NEIGHBOURS, _BLOCK_CELLS = 800, 30, 20_000_000
_GAP = 0.5  # a twin is this much nearer than the next row, where there is no pool to go by
_LEAST_VALUES = 8
# A leak is measured on the nearest neighbour. Not all twins are found, and a model may lose more.
_CAUTION = 2.5
_CASE_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|patient|subject|person|participant|customer|client|user|account|household"
    r"|session|device|author|speaker|group|case)([\W_]?(id|no|nr|number|code|name))?)|.*[a-z](Id|ID)"
)
_MAY_GROUP = guessing.ROW_ID, guessing.SHORT_TEXT, guessing.IGNORED, traces.LABELED_ONLY


def copies(labeled: Dataset, pool: Dataset) -> tuple[np.ndarray | None, list[Finding]]:
    """Groups that make each row's exact copies one case, if they are many enough to matter.

    Copies are natural, and count in full, where new rows repeat the labeled ones too.
    """
    labels, rows = labeled.labels, labeled.identity
    if labeled.groups is not None or len(labels) < LEAST_ROWS or not rows.shape[1]:
        return None, []
    copy_of = same_rows(np.column_stack([labels, rows]))
    first, counts = np.unique(copy_of, return_index=True, return_counts=True)[1:]
    extra = np.bincount(labels[first], counts - 1)
    is_full = extra >= np.maximum(10, 0.15 * np.bincount(labels))
    if len(first) < 10 or not is_full.any():
        return None, []
    is_repeated = counts[copy_of] > 1
    if len(pool) >= LEAST_ROWS:
        both = same_rows(np.vstack([rows, pool.identity]))
        recurring = np.bincount(both[len(rows) :], minlength=len(both))[both[first]]
        # Were they natural, the pool would hold about this many of them.
        expected = np.bincount(labels[first], counts * (counts > 1)) * len(pool) / len(rows)
        is_natural = (np.bincount(labels[first], recurring) > 0.1 * expected)[labels]
    else:
        is_natural = _recur_by_chance(rows[first], len(rows))[copy_of]
    is_copy = is_repeated & ~is_natural
    n_cases = len(np.unique(copy_of[is_copy]))
    if not is_copy.any() or np.bincount(labels[is_copy & is_full[labels]]).sum() < 10:
        return None, []
    finding: Finding = {
        "kind": "copies",
        "columns": [],
        "cause": f"{is_copy.sum():,} labeled rows are copies of {n_cases:,}, so they count as "
        f"{n_cases:,} cases and the intervals are wider.",
        "remedy": "Remove the copies: a rare class needs no oversampling here.",
    }
    return np.where(is_copy, copy_of + 1, NO_GROUP), [finding]


def _recur_by_chance(distinct: np.ndarray, n_rows: int) -> np.ndarray:
    """As rows of a few common values do. Two fractions that no other row has do not."""
    log_expected, own_fractions = np.full(len(distinct), np.log(n_rows)), np.zeros(len(distinct))
    for column in distinct.T:
        _, value_of, counts = np.unique(column, return_inverse=True, return_counts=True)
        log_expected += np.log(counts[value_of] / len(distinct))
        own_fractions += (counts[value_of] == 1) & (column % 1 > 0)
    return (log_expected > np.log(0.01)) & (own_fractions < 2)


def _means(values: np.ndarray, labels: np.ndarray, n_classes: int) -> np.ndarray:
    return ratio(np.bincount(labels, values, n_classes), np.bincount(labels, minlength=n_classes))


@dataclass(frozen=True, eq=False)
class _Neighbours:
    """For each of some rows, the positions of its nearest known rows, and their distances."""

    nearest: np.ndarray
    distances: np.ndarray

    @classmethod
    def of(
        cls, rows: np.ndarray, known: np.ndarray, case: tuple[np.ndarray, np.ndarray] | None = None
    ) -> _Neighbours:
        """A row's own `case` is passed over: it gives that of `rows` and that of `known`."""
        count, lengths = min(_NEIGHBOURS, len(known) // 4), np.einsum("ij,ij->i", known, known)
        nearest, step = np.empty((len(rows), count), np.int64), max(_BLOCK_CELLS // len(known), 1)
        squares = np.empty((len(rows), count))
        for block in (slice(start, start + step) for start in range(0, len(rows), step)):
            rough = rows[block] @ known.T
            rough *= -2
            rough += lengths
            if case is not None:
                rough[case[0][block, None] == case[1]] = np.inf
            nearest[block] = np.argpartition(rough, count, axis=1)[:, :count]
            squares[block] = np.take_along_axis(rough, nearest[block], 1)
        order, own = np.argsort(squares, axis=1), np.einsum("ij,ij->i", rows, rows)[:, None]
        squares = np.take_along_axis(squares, order, 1) + own
        # Below this, a distance is the rounding of float32.
        squares = np.clip(squares, 1e-5 * (own + 1), 1e30)
        return cls(np.take_along_axis(nearest, order, 1), np.sqrt(squares))

    def undrifted(self, other: _Neighbours) -> _Neighbours:
        """Drift adds about the same to every squared distance. This takes it off again."""
        ours, theirs = (np.median(one.distances[:, -1]) ** 2 for one in (self, other))
        added = max(ours - theirs, 0)
        return replace(
            self, distances=np.sqrt(np.maximum(self.distances**2 - added, self.distances**2 / 2))
        )

    @property
    def closeness(self) -> np.ndarray:
        """Each distance over the last, which takes out how dense the region is."""
        return self.distances / self.distances[:, -1:]

    @property
    def before_gap(self) -> np.ndarray:
        """How many neighbours come before the widest gap, or 0 if none is wide."""
        steps = self.distances[:, :-1] / self.distances[:, 1:]
        return np.where(steps.min(axis=1) < _GAP, steps.argmin(axis=1) + 1, 0)


def dependence(sample: Sample) -> list[Finding]:
    """Near copies, and columns that look like a group. One finding at most, which names both."""
    plan, rows = sample.plan, sample.measured
    known = rows if sample.taught is None else sample.taught
    if plan.store is not None or not plan.columns or min(len(rows), len(known)) < LEAST_ROWS:
        return []
    repeated = _repeated_columns(sample, known)
    suspects = [name for name, at in repeated.items() if _may_be_group(sample, known, name, at)]
    scale = Scale.of(plan, known.inputs[:: len(known) // 5000 + 1])
    for name, at in repeated.items():
        if name in suspects or plan.categories[at] > LEAST_ROWS:  # such ranks are no distances
            scale.spread[at] = 0
    asked = evenly(rows.labels, _MOST_QUERIES)
    points, case = scale.apply(known.inputs), None
    if sample.taught is None:
        own = np.arange(len(rows)) if rows.groups is None else cases(rows.groups)
        same = same_rows(rows.inputs)  # exact copies have been dealt with
        own = np.where(np.bincount(own)[own] > 1, own, len(own) + same)
        case = own[asked], own
    near = _Neighbours.of(scale.apply(rows.inputs[asked]), points, case)
    search = _Search(sample, known, rows.take(asked), near)
    found = search.near_copies(scale, points, repeated) if scale.spread.any() else None
    for name in suspects:
        found = found or search.group(name, repeated[name])
    if found is None and sample.taught is not None:
        # Validation rows that only repeat each other give nothing away, but count for less.
        among = dependence(replace(sample, taught=None))
        return [{key: value for key, value in one.items() if key != "leak"} for one in among]
    return [found] if found else []


def _repeated_columns(sample: Sample, known: Dataset) -> dict[str, int]:
    """Columns of codes or whole numbers that have many values, each in several rows."""
    found, plan = {}, sample.plan
    for name, span in sample.spans.items():
        if plan.embedded[span.start] or np.nansum(known.inputs[:1000, span.start] % 1):
            continue
        values = known.inputs[:, span.start]
        counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
        if len(counts) >= _LEAST_VALUES and counts[counts > 1].sum() > 0.3 * len(values):
            found[name] = span.start
    return found


def _may_be_group(sample: Sample, known: Dataset, name: str, at: int) -> bool:
    """New rows bring new values. With no pool to show that, the name or the labels must hint it."""
    values = known.inputs[:, at]
    _, value_of, counts = np.unique(values, return_inverse=True, return_counts=True)
    if sample.taught is not None:
        shared = np.isin(sample.measured.inputs[:, at], values).mean()
    else:
        shared = np.mean((counts[value_of] > 1) & ~np.isnan(values))
    if len(sample.pool) >= LEAST_ROWS:
        return bool(np.isin(sample.pool.inputs[:, at], values).mean() < 0.4 * shared)
    pairs = len(np.unique(value_of * len(sample.plan.classes) + known.labels))
    is_pure = sample.plan.categories[at] >= 2 * LEAST_ROWS and pairs < 1.05 * len(counts)
    return bool(shared > 0.3 and (is_pure or _CASE_NAME.fullmatch(name)))


@dataclass(frozen=True, eq=False)
class _Search:
    """`rows` are some of the measured rows, and `near` their neighbours among the `known` ones."""

    sample: Sample
    known: Dataset
    rows: Dataset
    near: _Neighbours

    def by_class(self, values: np.ndarray) -> np.ndarray:
        return _means(values, self.rows.labels, len(self.sample.plan.classes))

    def neighbour(self, place: np.ndarray | int) -> np.ndarray:
        last = self.near.nearest.shape[1] - 1
        return self.near.nearest[np.arange(len(self.rows)), np.minimum(place, last)]

    def agrees(self, others: np.ndarray) -> np.ndarray:
        return (self.known.labels[others] == self.rows.labels).astype(float)

    def near_copies(
        self, scale: Scale, points: np.ndarray, repeated: dict[str, int]
    ) -> Finding | None:
        """Twins are rows nearer than a new row's nearest is."""
        pool, near = self.sample.pool.inputs[:_MOST_QUERIES], self.near
        new = _Neighbours.of(scale.apply(pool), points)
        # A pool that has drifted away is far from everything, and no yardstick.
        is_among = new.distances[:, -1] <= np.quantile(near.distances[:, -1], 0.95)
        has_pool = is_among.sum() >= max(1.5 * LEAST_ROWS, len(pool) / 2)
        if has_pool:
            new = new.undrifted(near)
            limit = np.quantile(new.closeness[is_among, 0], 0.05)
            twins = (near.closeness < limit).sum(axis=1)
            usual = (new.closeness[:, 0] < limit)[is_among], new.nearest[is_among, 0]
        else:
            twins, new = near.before_gap, self._made_up(points)
            usual = new.before_gap > 0, new.nearest[:, 0]
        excess = self._excess(twins > 0, usual[0], self.known.labels[usual[1]])
        gains = (twins > 0) * (self.agrees(self.neighbour(0)) - self.agrees(self.neighbour(twins)))
        if not has_pool and excess.max() < 0.7 and not _is_real(gains):
            return None  # rows on a line or in natural clusters have gaps too
        if excess.max() < 0.2:
            return None
        has_twin = (twins > 0) & (excess[self.rows.labels] > 0)
        part = ratio(excess, self.by_class(has_twin)).clip(0, 1)
        names = self._keys_of_twins(repeated, has_twin, twins)
        sizes = np.bincount(self.sample.measured.labels, minlength=len(excess))
        cause = f"About {excess @ sizes / sizes.sum():.0%} of the labeled rows have a near copy"
        cause += " in the training data" if self.sample.taught is not None else ""
        cause += f" with the same {listed(names, 3)}" if names else ""
        # The first row past the twins that were found may be a twin still.
        beyond = np.mean([self.agrees(self.neighbour(2 * twins + n)) for n in (0, 3, 6)], axis=0)
        gains = has_twin * (self.agrees(self.neighbour(0)) - beyond)
        leak = np.minimum(_CAUTION * part * self.by_class(gains).clip(0) + 0.05 * excess, 1)
        worth = 1 / (1 + part * self.by_class(twins * has_twin))
        return self._finding("group" if names else "near copies", names, cause, leak, worth)

    def _made_up(self, points: np.ndarray) -> _Neighbours:
        """Rows whose columns are shuffled within each class show the gaps that chance leaves."""
        rng, labels = np.random.default_rng(0), self.known.labels
        kept = np.sort(rng.permutation(len(labels))[:20_000])
        kept = kept[np.argsort(labels[kept], kind="stable")]
        made = points[kept]
        for block in np.split(made, np.flatnonzero(np.diff(labels[kept])) + 1):
            rng.permuted(block, axis=0, out=block)
        asked, same = evenly(labels[kept], _MOST_QUERIES), same_rows(made)
        found = _Neighbours.of(made[asked], made, (same[asked], same))
        return _Neighbours(kept[found.nearest], found.distances)

    def _excess(self, has_twin: np.ndarray, usual: np.ndarray, near: np.ndarray) -> np.ndarray:
        """By class, how many more rows have a twin than new rows `near` that class would, where
        that is beyond chance in the class or in all rows.
        """
        count = len(self.sample.plan.classes)
        rows, others = (np.bincount(own, minlength=count) for own in (self.rows.labels, near))
        ours = self.by_class(has_twin)
        theirs = (np.bincount(near, usual, count) + 2 * usual.mean()) / (others + 2)
        # The arcsine evens out a share's variance. Twins come in pairs, so two rows count as one.
        lead = 2 * (np.arcsin(np.sqrt(ours)) - np.arcsin(np.sqrt(theirs)))
        variance, weights = 2 / np.maximum(rows, 1e-9) + 1 / (others + 2), rows / rows.sum()
        is_clear = lead > -ndtri(2e-4 / count) * np.sqrt(variance)
        is_wide = (
            weights @ (ours - theirs) > 0.2 and weights @ lead > 4 * (weights**2 @ variance) ** 0.5
        )
        return np.maximum(ours - theirs, 0) * (is_clear | is_wide)

    def _keys_of_twins(
        self, repeated: dict[str, int], has_twin: np.ndarray, twins: np.ndarray
    ) -> list[str]:
        """Columns in which twins agree and their other neighbours do not, the likeliest first."""
        found = {}
        for name, at in repeated.items():
            same, by_chance = (
                np.mean((self.known.inputs[others, at] == self.rows.inputs[:, at])[has_twin])
                for others in (self.neighbour(0), self.neighbour(twins + 5))
            )
            n_values = len(np.unique(self.known.inputs[:, at]))
            is_fine = n_values * (1 + twins[has_twin].mean()) > len(self.known) / 3
            if same > 0.7 and by_chance < 0.3 and (is_fine or _CASE_NAME.fullmatch(name)):
                found[name] = bool(_CASE_NAME.fullmatch(name)), n_values
        return sorted(found, key=found.__getitem__, reverse=True)[:3]

    def group(self, name: str, at: int) -> Finding | None:
        """Rows with one value are alike if they are each other's neighbours, or share a label more
        than rows with the next value do.
        """
        values, own = self.known.inputs[:, at], self.rows.inputs[:, at]
        order, rng = np.argsort(values, kind="stable"), np.random.default_rng(0)
        start, end = (np.searchsorted(values[order], own, side) for side in ("left", "right"))
        is_own = int(self.sample.taught is None)
        has_kin = (end - start > is_own) & ~np.isnan(own)
        keyed = np.sort(np.searchsorted(values[order], values) + self.known.labels * len(values))
        key = start + self.rows.labels * len(values)
        kin = np.searchsorted(keyed, key, "right") - np.searchsorted(keyed, key) - is_own
        strangers = rng.integers(len(values), size=len(own))
        if not self.sample.plan.categories[at]:
            strangers = order[np.where(end < len(values), end, start - 1)]
        by_label = has_kin * (ratio(kin, end - start - is_own) - self.agrees(strangers))
        is_kin = values[self.near.nearest] == own[:, None]
        by_place = is_kin[:, 0] - (end - start - is_own) / len(values)
        if not any(one.mean() > 0.1 and _is_real(one) for one in (by_label, by_place)):
            return None
        first_stranger = np.where(is_kin.all(axis=1), strangers, self.neighbour(is_kin.argmin(1)))
        gains = self.agrees(self.neighbour(0)) - self.agrees(first_stranger)
        leak = (_CAUTION * np.maximum(self.by_class(by_label), self.by_class(gains))).clip(0, 1)
        rows, worth = self.sample.measured, np.ones(len(leak))
        case = np.unique(rows.inputs[:, at], return_inverse=True, equal_nan=False)[1]
        for code in np.unique(rows.labels):
            members = case[rows.labels == code]
            worth[code] = effective_rows(len(members), None, members) / len(members)
        cause = f"Labeled rows with the same {quoted(name)} are alike"
        return self._finding("group", [name], cause, leak, worth)

    def _finding(
        self, kind: str, names: list[str], cause: str, leak: np.ndarray, worth: np.ndarray
    ) -> Finding:
        unread = [one.name for one in self.sample.plan.left_out if one.reason in _MAY_GROUP]
        hints = names or sorted(unread, key=lambda name: not _CASE_NAME.fullmatch(name))
        remedy = "Add a column that says which rows are one case, and name it with --group."
        if hints:
            remedy = (
                f"If rows with one {quoted(hints[0])} are one case, give --group "
                f"{shlex.quote(hints[0])}. Otherwise add a column that says which are, or "
                "unlabeled rows that show what new ones are like."
            )
        return {
            "kind": kind,
            "columns": names,
            "cause": f"{cause}, so they are no separate cases and the figures may be too good.",
            "remedy": remedy,
            "leak": self.sample.by_class(leak),
            "worth": self.sample.by_class(worth.clip(1e-4)),
        }


def _is_real(gains: np.ndarray) -> bool:
    return bool(gains.mean() > max(4 * gains.std() / np.sqrt(len(gains)), 0.03))
