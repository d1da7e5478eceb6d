"""Collects guesses and warnings, so that a fault in many rows is said once, with its lines."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from everyclass.errors import named

_PLACES_NAMED = 10


def quoted(text: str) -> str:
    """A cell as it is shown in a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(names: Sequence[str], most: int = 8) -> str:
    return named([quoted(name) for name in names], most)


@dataclass
class _Tally:
    count: int = 0
    last_line: int = 0
    is_counted: bool = False
    is_said: bool = False
    places: list[str] = field(default_factory=list)


class Remarks:
    """What there is to say about one table. `unit` is what its places are called: line or row."""

    def __init__(self, source: str, unit: str = "row") -> None:
        self.source = source
        self.unit = unit
        self._notes: dict[str, None] = {}
        self._warnings: dict[str, _Tally] = {}

    def note(self, sentence: str) -> None:
        self._notes[f"{self.source}: {sentence}"] = None

    def warn(self, sentence: str) -> None:
        self._warnings.setdefault(sentence, _Tally())

    def flag(
        self,
        sentence: str,
        lines: Sequence[int] | np.ndarray,
        cells: Iterable[str] | None = None,
        is_counted: bool = False,
    ) -> None:
        """Warn about `lines`, adding to those already flagged with the same sentence.

        A counted sentence has no full stop, since the count will end it.
        """
        if len(lines) == 0:
            return
        tally = self._warnings.setdefault(sentence, _Tally(is_counted=is_counted))
        if lines[-1] <= tally.last_line:
            return  # met again on a second pass over the table
        tally.last_line = int(lines[-1])
        tally.count += len(lines)
        places = [f"{self.unit} {line}" for line in lines[: _PLACES_NAMED - len(tally.places)]]
        if cells is not None:
            shown = islice(cells, len(places))
            places = [f"{p} ({quoted(cell)})" for p, cell in zip(places, shown, strict=True)]
        tally.places += places

    def place(self, line: int) -> str:
        return f"{self.source}, {self.unit} {line}"

    @property
    def notes(self) -> list[str]:
        return list(self._notes)

    def new_warnings(self, is_final: bool = True) -> list[str]:
        """The warnings that no earlier call has returned. Counts wait for the final call."""
        fresh = []
        for sentence, tally in self._warnings.items():
            if tally.is_said or (tally.is_counted and not is_final):
                continue
            tally.is_said = True
            sentence += f": {tally.count:,}." if tally.is_counted else ""
            unnamed = tally.count - len(tally.places)
            more = f" and {unnamed:,} more" if unnamed else ""
            where = f" See {', '.join(tally.places)}{more}." if tally.places else ""
            fresh.append(f"{self.source}: {sentence}{where}")
        return fresh
