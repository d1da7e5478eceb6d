"""Nearest rows, by which the checks tell whether rows are separate cases."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

MOST_QUERIES = 800  # rows whose neighbours are enough to tell
_MOST_NEIGHBOURS, _BLOCK_CELLS = 30, 20_000_000


@dataclass(frozen=True, eq=False)
class Neighbours:
    """For each of some rows, the positions of its nearest known rows, and their distances."""

    nearest: np.ndarray
    distances: np.ndarray

    @classmethod
    def of(
        cls, rows: np.ndarray, known: np.ndarray, case: tuple[np.ndarray, np.ndarray] | None = None
    ) -> Neighbours:
        """Rows of the same `case` are passed over: it gives that of `rows` and that of `known`."""
        count = min(_MOST_NEIGHBOURS, len(known) // 4)
        nearest, squares = np.empty((len(rows), count), np.int64), np.empty((len(rows), count))
        known_lengths, step = np.einsum("ij,ij->i", known, known), _BLOCK_CELLS // len(known) + 1
        for block in (slice(start, start + step) for start in range(0, len(rows), step)):
            rough = rows[block] @ known.T
            rough *= -2
            rough += known_lengths
            if case is not None:
                rough[case[0][block, None] == case[1]] = np.inf
            nearest[block] = np.argpartition(rough, count, axis=1)[:, :count]
            squares[block] = np.take_along_axis(rough, nearest[block], 1)
        order, lengths = np.argsort(squares, axis=1), np.einsum("ij,ij->i", rows, rows)[:, None]
        squares = np.take_along_axis(squares, order, 1) + lengths
        # Below this, a distance is the rounding of float32.
        squares = np.clip(squares, 1e-5 * (lengths + 1), 1e30)
        return cls(np.take_along_axis(nearest, order, 1), np.sqrt(squares))

    @classmethod
    def among(cls, points: np.ndarray, queries: np.ndarray, case: np.ndarray) -> Neighbours:
        """Of the `points` at the positions `queries`, the nearest points of other cases."""
        return cls.of(points[queries], points, (case[queries], case))


def is_real(gains: np.ndarray) -> bool:
    """Whether the mean of some differences in a share is beyond chance, and not tiny."""
    return bool(gains.mean() > max(4 * gains.std() / np.sqrt(len(gains)), 0.03))
