"""Table columns as the inputs of a network or a linear model."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

SOFT_CLIP, HARD_CLIP = 3.0, 1e9
# Every column keeps a few levels. Wider ones share a budget, which shrinks for a large matrix.
_FEW_LEVELS, _MOST_LEVELS, _MOST_CELLS = 64, 1000, 50_000_000


@dataclass(frozen=True, eq=False)
class Features:
    """Every feature is read from one column, and is of one of four kinds, in this order.

    - scaled: (x − centre) / spread, softly clipped to ±3; 0 when missing.
    - ramp: rises from −½ to ½ between two quantiles: a piecewise-linear numeric embedding.
    - level: 1 for one category. A missing or unseen category is none of them.
    - missing: 1 for an empty cell.
    """

    scaled_columns: np.ndarray
    centres: np.ndarray
    spreads: np.ndarray
    ramp_columns: np.ndarray
    ramp_starts: np.ndarray
    ramp_widths: np.ndarray
    level_columns: np.ndarray
    levels: np.ndarray
    missing_columns: np.ndarray

    @classmethod
    def fit(
        cls,
        inputs: np.ndarray,
        categories: tuple[int, ...],
        ramps: int,
        on_one_scale: tuple[int, ...] = (),
    ) -> Features:
        """Needs no labels, so it learns from the pool as well."""
        numeric = np.flatnonzero(np.array(categories) == 0)
        numbers = inputs[:, numeric].astype(float)
        with warnings.catch_warnings(action="ignore"):  # a column may be empty in these rows
            low, centres, high = (
                np.nanquantile(numbers, [0.25, 0.5, 0.75], axis=0).reshape(3, -1)
                if len(numeric)
                else np.empty((3, 0))
            )
            deviations = np.nanstd(numbers, axis=0)
        # The quartiles resist outliers, but say nothing of a column that is mostly one value.
        spreads = np.nan_to_num(np.where(high > low, (high - low) / 1.35, 2 * deviations))
        if (alike := np.isin(numeric, on_one_scale)).any():
            spreads[alike] = np.sqrt(np.mean(deviations[alike] ** 2))
        steps = [
            (column, start, end - start)
            for column, values in zip(numeric, numbers.T, strict=True)
            if len(edges := _edges(values, ramps)) > 2
            for start, end in pairwise(edges)
        ]
        n_wide = sum(count > _FEW_LEVELS for count in categories)
        room = min(_MOST_LEVELS, _MOST_CELLS // len(inputs)) // max(n_wide, 1)
        levels = [
            (column, level)
            for column, count in enumerate(categories)
            for level in range(min(count, max(_FEW_LEVELS, room)))
        ]
        ramp_columns, starts, widths = np.array(steps, dtype=float).reshape(-1, 3).T
        level_columns, codes = np.array(levels, dtype=np.int64).reshape(-1, 2).T
        return cls(
            numeric,
            np.nan_to_num(centres),
            np.where(spreads > 0, spreads, 1.0),
            ramp_columns.astype(np.int64),
            starts,
            widths,
            level_columns,
            codes,
            numeric[np.isnan(numbers).any(axis=0)],
        )

    @property
    def columns(self) -> np.ndarray:
        """The column that each feature is read from."""
        kinds = self.scaled_columns, self.ramp_columns, self.level_columns, self.missing_columns
        return np.concatenate(kinds)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        scaled = (inputs[:, self.scaled_columns] - self.centres) / self.spreads
        scaled = np.clip(scaled, -HARD_CLIP, HARD_CLIP)
        scaled /= np.sqrt(1 + (scaled / SOFT_CLIP) ** 2)
        ramps = np.clip((inputs[:, self.ramp_columns] - self.ramp_starts) / self.ramp_widths, 0, 1)
        levels = inputs[:, self.level_columns] == self.levels
        missing = np.isnan(inputs[:, self.missing_columns])
        features = np.concatenate([scaled, ramps - 0.5, levels, missing], axis=1, dtype=np.float32)
        features[np.isnan(features)] = 0
        return features


def _edges(values: np.ndarray, ramps: int) -> np.ndarray:
    """Quantiles that crowd toward both ends, where the rare classes tend to be."""
    values = values[~np.isnan(values)]
    if not ramps or not len(values):
        return np.empty(0)
    shares = (1 - np.cos(np.linspace(0, np.pi, ramps + 1))) / 2
    return np.unique(np.quantile(values, np.clip(shares, 0.002, 0.998), method="nearest"))
