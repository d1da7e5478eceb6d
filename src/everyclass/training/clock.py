"""Progress through a fit, and the time that each stage may take under a limit."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

Listener = Callable[[str, float], None]


class Clock:
    """Stages carry a rough cost. Each gets its share of the time that is left, so a stage that
    ends early hands its time on. `listener` hears the stage's name and the share of all work done.
    """

    def __init__(self, limit: float | None = None) -> None:
        self._end = time.monotonic() + (limit or math.inf)
        self.listener: Listener | None = None
        self._total, self._done, self._cost = 1.0, 0.0, 0.0
        self._name, self._began, self._allowed = "", 0.0, math.inf
        self.reserve = 0.0
        self.cut_short: list[str] = []

    @property
    def is_limited(self) -> bool:
        return math.isfinite(self._end)

    @property
    def left(self) -> float:
        return self._end - self.reserve - time.monotonic()

    @property
    def elapsed(self) -> float:
        """Within the stage."""
        return time.monotonic() - self._began

    def has_time(self, name: str, seconds: float) -> bool:
        """Whether to start something that takes this long. If not, it is noted as left out."""
        has_time = self.left >= seconds
        if not has_time:
            self.cut_short.append(name)
        return has_time

    def plan(self, total_cost: float) -> None:
        self._total = total_cost

    def begin(self, name: str, cost: float, claim: float = 0.0) -> None:
        """`claim` is the least share of the remaining time that the stage gets."""
        self._done += self._cost
        self._name, self._cost, self._began = name, cost, time.monotonic()
        share = max(claim, cost / max(self._total - self._done, cost))
        self._allowed = max(self.left * share, 1e-3)
        self.advance(0.0)

    def advance(self, share: float) -> float:
        """Report a share of the stage as done. Returns it, or the share of its time if larger."""
        over = min(1.0, max(share, self.elapsed / self._allowed))
        if over >= 1 > share:
            self._note_cut()
        if self.listener:
            self.listener(self._name, min(1.0, (self._done + over * self._cost) / self._total))
        return over

    def is_past(self, share: float) -> bool:
        """Whether this share of the stage's time is used up."""
        is_past = self.elapsed > share * self._allowed
        if is_past:
            self._note_cut()
        return is_past

    def _note_cut(self) -> None:
        if self._name not in self.cut_short:
            self.cut_short.append(self._name)
