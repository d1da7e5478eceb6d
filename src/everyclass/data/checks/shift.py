"""Whether the labels are a sample of the pool: drift, only easy rows, or a class with no label.

Each view of the rows (a column, an embedding, the regions of the space, the model's scores) is a
few bounded features. If only the class mix differs, their mean over the pool is a mix of their
means over the classes. So the best mix is fitted, and what it leaves is tested view by view.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from everyclass.data.checks.sample import LEAST_ROWS, Sample, Scale, evenly
from everyclass.data.columns import DateColumn, DimensionColumn
from everyclass.data.plan import Plan
from everyclass.data.sampling import cases
from everyclass.errors import listed
from everyclass.evaluate.findings import Finding
from everyclass.goals.calibration import normalised, softmax
from everyclass.goals.confusion import effective_rows, ratio

MOST_ROWS = 4000
_CHANCE = 0.01  # of a finding on clean rows, were the mix known
# A mix far from the labels' has taken up part of any shift, and of the noise. What it leaves may
# then be this likely. At twice this, over 5% of pools that differ only in mix get a finding.
_CHANCE_AFTER_MIX, _OTHER_MIX = 0.25, 1e-12
_LEAST_SIZE = 0.12  # in standard deviations
_RIDGE = 0.1  # so that a value which few rows have cannot decide
_BORROWED_ROWS = 4  # a small class takes its spread partly from all rows
_LEVELS, _COMPONENTS, _MOST_NAMED = 8, 10, 4
_REGIONS, _SCORES = 0, 1  # keys of the views that are no column
Key = str | int


class Scores(NamedTuple):
    """Log likelihoods by class for the measured rows and for the pool. `slack` is how far, in
    standard deviations, the two may differ through the way that they were scored.
    """

    measured: np.ndarray
    pool: np.ndarray
    slack: float


class _Gap(NamedTuple):
    """What the mix leaves of one view. `size` is in standard deviations, less what chance gives."""

    surprise: float
    p_value: float
    size: float
    direction: np.ndarray


@dataclass(frozen=True, eq=False)
class _Comparison:
    """Each view has the labeled rows first, and then the pool, where only rows `in_pool` count.

    `shares` are the labeled rows' weights, which sum to 1 in each class, and `sizes` and
    `pool_worth` say how many independent rows there are.
    """

    views: dict[Key, np.ndarray]
    labels: np.ndarray
    shares: np.ndarray
    sizes: np.ndarray
    in_pool: np.ndarray
    pool_worth: float
    slack: float

    @property
    def own_mix(self) -> np.ndarray:
        return normalised(self.sizes)

    def without(self, *keys: Key) -> _Comparison:
        return replace(self, views={k: view for k, view in self.views.items() if k not in keys})

    def parts(self, key: Key) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The view's labeled rows, their means by class, and the pool's rows."""
        from scipy.sparse import csr_array

        own, pool = np.split(self.views[key], [len(self.labels)])
        members = csr_array((self.shares, (self.labels, np.arange(len(self.labels)))))
        return own, members @ own, pool[self.in_pool]

    def mix(self) -> np.ndarray:
        from scipy.optimize import nnls

        # The last equations ask for a sum of 1 and, faintly, for the labels' own mix.
        count, faint = len(self.sizes), 0.05
        rows = [np.full((1, count), 30.0), faint * np.eye(count)]
        wanted = [np.array([30.0]), faint * self.own_mix]
        for key in self.views:
            _, means, pool = self.parts(key)
            whiten = np.linalg.inv(np.linalg.cholesky(_covariance(pool)))
            rows.append(whiten @ means.T)
            wanted.append(whiten @ pool.mean(axis=0))
        return normalised(nnls(np.vstack(rows), np.concatenate(wanted), maxiter=50 * count)[0])

    def gap(self, key: Key, mix: np.ndarray) -> _Gap:
        own, means, pool = self.parts(key)
        spread, residuals = _covariance(pool), own - means[self.labels]
        by_class, pool_noise = mix**2 / self.sizes, 1 / (len(pool) * self.pool_worth)
        seen = self.sizes / (self.sizes - 1 + _BORROWED_ROWS)
        borrowed = by_class @ (_BORROWED_ROWS / (self.sizes - 1 + _BORROWED_ROWS))
        weights = (by_class * seen)[self.labels] * self.shares
        noise = (residuals.T * weights) @ residuals + (borrowed + pool_noise) * spread
        # Labels that missed a region by luck show no variance there, so the pool's stands in.
        missed = pool.var(axis=0) - (mix[self.labels] * self.shares) @ (own - mix @ means) ** 2
        noise += by_class.sum() * np.diag(np.maximum(missed, 0) + _RIDGE)
        if key == _SCORES:  # out-of-fold scores share their learners, and so their luck
            noise = 1.5 * noise + self.slack**2 * spread
        left = pool.mean(axis=0) - mix @ means
        surprise, direction = left @ np.linalg.solve(noise, left), np.linalg.solve(spread, left)
        size = np.sqrt(max(left @ direction - np.trace(np.linalg.solve(spread, noise)), 0))
        return _Gap(float(surprise), float(chdtrc(len(left), surprise)), float(size), direction)

    def gaps(self) -> dict[Key, _Gap]:
        mix = self.mix()
        return {key: self.gap(key, mix) for key in self.views}

    def flagged(self) -> dict[Key, _Gap]:
        """The largest first. The columns share one half of the chance, the other views the rest."""
        n_columns = sum(isinstance(key, str) for key in self.views)
        gaps = sorted(self.gaps().items(), key=lambda item: -item[1].size)

        def rarer_than(chance: float) -> dict[Key, _Gap]:
            return {
                key: gap
                for key, gap in gaps
                if gap.p_value < chance / 2 / (n_columns if isinstance(key, str) else 2)
                and gap.size > _LEAST_SIZE
            }

        if found := rarer_than(_CHANCE):
            return found
        found = rarer_than(_CHANCE_AFTER_MIX)
        return found if found and self.has_other_mix() else {}

    def has_other_mix(self) -> bool:
        return any(self.gap(key, self.own_mix).p_value < _OTHER_MIX for key in self.views)


def _covariance(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(axis=0)
    return centred.T @ centred / len(rows) + _RIDGE * np.eye(rows.shape[1])


def shift(sample: Sample, scores: Scores | None, named: list[str]) -> list[Finding]:
    """`named` are columns that another finding accounts for."""
    if min(len(sample.measured), len(sample.pool)) < LEAST_ROWS:
        return []
    chosen = evenly(sample.measured.labels, MOST_ROWS)
    pool = sample.pool.take(slice(MOST_ROWS if scores is None else len(scores.pool)))
    sample = replace(sample, measured=sample.measured.take(chosen), pool=pool)
    views = _views(sample, named)
    if scores is not None:
        scores = scores._replace(measured=scores.measured[chosen])
        views[_SCORES] = _score_view(np.vstack(scores[:2]))
    results = []
    for weights in _readings(sample):
        comparison = _compared(sample, views, weights, scores.slack if scores else 0.0)
        if not (flagged := comparison.flagged()):
            return []
        results.append((max(gap.size for gap in flagged.values()), comparison))
    return _findings(sample, min(results, key=lambda result: result[0])[1], scores)


def _readings(sample: Sample) -> list[np.ndarray]:
    """The pool may be like the labels as they are, as they are weighted, or as they were last."""
    rows, found = sample.measured, [np.ones(len(sample.measured))]
    if rows.weights is not None:
        found.append(rows.weights)
    if rows.times is not None:
        found.append(found[-1] * np.where(rows.times >= np.quantile(rows.times, 0.8), 1, 1e-6))
    return found


def _compared(
    sample: Sample, views: dict[Key, np.ndarray], weights: np.ndarray, slack: float
) -> _Comparison:
    labels, pool = np.unique(sample.measured.labels, return_inverse=True)[1], sample.pool
    groups, pool_groups = (
        None if part.groups is None else cases(part.groups) for part in (sample.measured, pool)
    )
    sizes = [
        effective_rows(own.sum(), weights[own], None if groups is None else groups[own])
        for own in (labels == code for code in range(labels.max() + 1))
    ]
    of_pool = effective_rows(len(pool), None, pool_groups) / len(pool)
    if pool_groups is None or pool_groups.max() + 1 == len(pool):  # then they may not be stated
        of_pool = effective_rows(len(labels), None, groups) / len(labels)
    shares, everyone = weights / np.bincount(labels, weights)[labels], np.ones(len(pool), bool)
    worth = sample.worth
    independent = np.maximum(worth * np.array(sizes), 1)
    return _Comparison(views, labels, shares, independent, everyone, worth * of_pool, slack)


def _views(sample: Sample, named: list[str]) -> dict[Key, np.ndarray]:
    """No row's view depends on whether it is labeled, so none flatters either side."""
    plan, inputs = sample.plan, np.vstack([sample.measured.inputs, sample.pool.inputs])
    if plan.store is not None or not plan.columns:
        return {}
    known = np.nan_to_num(inputs[: len(sample.measured)], nan=3e38)
    varies, scaled = known.max(axis=0) > known.min(axis=0), Scale.of(plan, inputs).apply(inputs)
    views: dict[Key, np.ndarray] = {}
    if isinstance(plan.columns[0], DimensionColumn):
        views["the embedding"] = _components(scaled, plan)
        return views | {_REGIONS: _regions(sample, scaled)}
    used = []
    for column in plan.columns:
        span = sample.spans.get(column.name)
        if span is None or column.name in named or not varies[span].any():
            continue
        used.append(scaled[:, span])
        values = inputs[:, span.start]
        if plan.embedded[span.start]:
            views[column.name] = _components(scaled[:, span], plan)
        elif plan.categories[span.start]:
            levels = np.arange(min(plan.categories[span.start], _LEVELS))
            views[column.name] = 2.0 * np.column_stack(
                [values[:, None] == levels, np.isnan(values)]
            )
        else:
            views[column.name] = _curves(values)
        if isinstance(column, DateColumn):
            used[-1] = used[-1][:, :1]
    return views | ({_REGIONS: _regions(sample, np.hstack(used))} if used else {})


def _curves(values: np.ndarray) -> np.ndarray:
    """Hermite polynomials of the normal scores, as in Neyman's smooth test, and missingness."""
    is_missing = np.isnan(values)
    ordered = np.sort(values[~is_missing])
    ranks = sum(np.searchsorted(ordered, values, side) for side in ("left", "right"))
    z = ndtri((ranks + 1) / (2 * len(ordered) + 2)).clip(-2.5, 2.5)
    curves = np.column_stack([z, (z**2 - 1) / 2**0.5, (z**3 - 3 * z) / 6**0.5])
    if is_missing.any():
        return np.column_stack([curves * ~is_missing[:, None], 2.0 * is_missing])
    return curves


def _principal(scaled: np.ndarray, count: int) -> np.ndarray:
    from sklearn.utils.extmath import randomized_svd

    directions = randomized_svd(scaled, min(count, *scaled.shape), n_iter=2, random_state=0)[2]
    return (scaled @ directions.T).astype(float)


def _components(scaled: np.ndarray, plan: Plan) -> np.ndarray:
    """The mix can explain about one for each class."""
    found = _principal(scaled, _COMPONENTS + min(len(plan.classes), 3 * _COMPONENTS))
    return ratio(found, found.std(axis=0)).clip(-3, 3)


def _regions(sample: Sample, scaled: np.ndarray) -> np.ndarray:
    """Indicators of k-means clusters. A few rounds are enough, as any partition would do."""
    from scipy.cluster.vq import vq

    groups = sample.measured.groups
    n_cases = len(sample.measured) * sample.worth if groups is None else cases(groups).max() + 1
    count = int(np.clip(min(n_cases, len(sample.pool)) // 25, 3, 24))
    points = scaled.clip(-6, 6).astype(float)
    points = _principal(points, 24) if points.shape[1] > 24 else points
    centres = points[np.random.default_rng(0).permutation(len(points))[:count]]
    for _ in range(6):
        members = np.eye(count)[vq(points, centres)[0]]
        centres = ratio(members.T @ points, members.sum(axis=0)[:, None])
    return members * count**0.5


def _score_view(scores: np.ndarray) -> np.ndarray:
    """How sure the model is, and of what, if the classes are few."""
    second, first = np.sort(scores, axis=1)[:, -2:].T
    margin = first - second
    unsure = margin[:, None] < np.quantile(margin, [0.1, 0.3])
    parts = [2.5 * unsure, _curves(margin)[:, :1]]
    if scores.shape[1] == 2:
        parts.append(_curves(scores[:, 1] - scores[:, 0]))
    elif scores.shape[1] <= _LEVELS:
        parts.append(2 * softmax(scores))
    return np.hstack(parts)


def _findings(sample: Sample, comparison: _Comparison, scores: Scores | None) -> list[Finding]:
    flagged = comparison.flagged()
    idle = [
        key
        for key, gap in flagged.items()
        if isinstance(key, str) and scores and _is_idle(sample, comparison, key, gap, scores)
    ]
    if idle:
        views = _views(sample, [n for n in sample.spans if n in idle or n not in comparison.views])
        rest = replace(comparison, views=views | {_SCORES: comparison.views[_SCORES]})
        if not (still := rest.flagged()):
            cause = f"The unlabeled rows differ from the labeled ones in {_columns(idle)}"
            return [
                {
                    "kind": "shift",
                    "columns": idle,
                    "cause": f"{cause}, on which the model hardly depends.",
                    "remedy": "Check why, or leave that out with --ignore.",
                }
            ]
        if any(isinstance(key, str) for key in still):
            comparison, flagged = rest, still
    return [_unlabeled_class(sample, comparison, flagged, scores) or _drift(comparison, flagged)]


def _is_idle(sample: Sample, comparison: _Comparison, name: str, gap: _Gap, scores: Scores) -> bool:
    """Whether the column, and the way in which it moved, are unrelated to the scores on both sides.
    The move alone would not do: a change of mix takes up the part of it that the scores follow.
    """
    if name not in sample.spans or sample.plan.embedded[sample.spans[name].start]:
        return False
    view = comparison.views[name]
    sides = np.split(np.column_stack([view @ gap.direction, view]), [len(scores.measured)])
    for side in zip(sides, map(softmax, scores[:2]), strict=True):
        column, own = (ratio(one - one.mean(axis=0), one.std(axis=0) + 1e-9) for one in side)
        if np.abs(column.T @ own).max() / len(own) > 0.15 + 2 / np.sqrt(len(own)):
            return False
    return True


def _causes(comparison: _Comparison, flagged: dict[Key, _Gap]) -> list[str]:
    """A wrong mix spreads the blame, so first comes the column without which the rest fit best."""
    rest = comparison.without(_REGIONS, _SCORES)
    gaps = rest.gaps()
    suspects = sorted(gaps, key=lambda key: -gaps[key].surprise)[: 2 * _MOST_NAMED]
    if not any(key in flagged or gaps[key].p_value < 0.05 / len(gaps) for key in suspects):
        return []
    rest = replace(rest, views={key: rest.views[key] for key in suspects})
    first = min(suspects, key=lambda k: sum(g.surprise for g in rest.without(k).gaps().values()))
    return [str(key) for key in (first, *rest.without(first).flagged())][:_MOST_NAMED]


def _drift(comparison: _Comparison, flagged: dict[Key, _Gap]) -> Finding:
    """The best mix hides much of a shift, so its size is also taken under the labels' own mix."""
    names, least = _causes(comparison, flagged), max(gap.size for gap in flagged.values())
    keys = [*flagged, *names]
    size = max(comparison.gap(key, comparison.own_mix).size for key in keys)
    where = f"in {_columns(names)}" if names else "as a whole"
    return {
        "kind": "shift",
        "columns": names,
        "cause": f"The labels are no random sample of the pool: the unlabeled rows differ {where}, "
        "by more than a change of class mix explains. That comes of drift, of labeling only the "
        "easy rows, or of a class with no label.",
        "remedy": "Label a random sample of the pool, and measure on that.",
        "stray": round(float(2 * ndtr(np.clip(size, least, 4 * least) / 2) - 1), 4),
    }


def _unlabeled_class(
    sample: Sample, comparison: _Comparison, flagged: dict[Key, _Gap], scores: Scores | None
) -> Finding | None:
    """Regions that hold a lesser part of the pool and hardly a label, if the rest then fits."""
    if _REGIONS not in flagged:
        return None
    own, pool = np.split(comparison.views[_REGIONS] > 0, [len(comparison.labels)])
    expected = (comparison.mix()[comparison.labels] * comparison.shares) @ own
    is_bare = expected < 0.3 * pool.mean(axis=0)
    is_stray = pool[:, is_bare].sum(axis=1) > 0
    if not 0.02 < is_stray.mean() < 0.4 or (~is_stray).sum() < LEAST_ROWS:
        return None
    rest = replace(comparison, in_pool=~is_stray)
    views = rest.views | {_REGIONS: rest.views[_REGIONS][:, ~is_bare]}
    if max((gap.size for gap in replace(rest, views=views).flagged().values()), default=0) > 0.2:
        return None
    names = _causes(comparison, flagged)
    finding: Finding = {"kind": "unlabeled class", "columns": names}
    where = f", as {_columns(names)} show{'s' * (len(names) == 1)}" if names else ""
    nearest = ""
    if scores is not None:
        likeliest = scores.pool[is_stray].argmax(axis=1)
        alike = normalised(np.bincount(likeliest, minlength=scores.pool.shape[1]))
        if alike.max() >= 0.8:
            finding["resemble"] = sample.by_class(alike)
            nearest = f" The model takes them for {sample.plan.classes[alike.argmax()]!r}."
    return finding | {
        "cause": f"The labels are no random sample of the pool: about {is_stray.mean():.0%} of the "
        f"unlabeled rows lie where hardly a labeled row does{where}. They may be a class with no "
        f"label, or hard rows that were skipped.{nearest}",
        "remedy": "Label a random sample of the pool, with any new class that it shows.",
        "stray": round(1.5 * float(is_stray.mean()), 4),
    }


def _columns(names: list[str]) -> str:
    return f"column{'s' * (len(names) > 1)} {listed(names)}"
