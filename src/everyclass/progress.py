"""How far a long job has come, and the time that each stage of a fit may take under a limit."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

Listener = Callable[[str, float], None]
_SECONDS_BETWEEN_LINES = 30.0
log = logging.getLogger("everyclass.embedding")
FIRST_SECONDS, MOST_SECONDS_BETWEEN = 3.0, 30.0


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


@contextmanager
def progress_bar(is_shown: bool) -> Iterator[Listener | None]:
    """Yields a function to call with a stage's name and the share of all work that is done."""
    console = Console(stderr=True, highlight=False)
    if not is_shown or not (console.is_terminal or console.is_jupyter):
        yield _in_lines(console) if is_shown else None
        return
    columns = (
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.description}"),
    )
    with bars.Progress(*columns, console=console, transient=True, speed_estimate_period=600) as bar:
        task = bar.add_task("starting", total=1.0)
        yield lambda stage, done: bar.update(task, description=stage, completed=done)


def _in_lines(console: Console) -> Listener:
    """For a log file: a line per stage, and now and then within a long one."""
    began = last_time = time.monotonic()
    last_stage = ""

    def listen(stage: str, done: float) -> None:
        nonlocal last_stage, last_time
        now = time.monotonic()
        if stage != last_stage or now - last_time > _SECONDS_BETWEEN_LINES:
            is_known = done and now - began > 1
            left = f", about {(now - began) * (1 - done) / done:.0f} s left" if is_known else ""
            console.print(f"Training: {stage} ({done:.0%} done{left})", markup=False)
            last_stage, last_time = stage, now

    return listen


class Progress:
    """Call it with each count of rows that are done. A stream has no `total`."""

    def __init__(self, what: str, total: int | None = None, doing: str = "Embedding") -> None:
        self.what, self.total, self.done, self.doing = what, total, 0, doing
        self._began: float | None = None
        self._due = FIRST_SECONDS

    def __call__(self, count: int) -> None:
        self.done += count
        self._began = self._began or time.monotonic()
        elapsed = time.monotonic() - self._began
        if elapsed < self._due or not self.done:
            return
        self._due = elapsed + min(elapsed, MOST_SECONDS_BETWEEN)
        state = f"{self.done:,} rows so far"
        if self.total:
            left = elapsed * (self.total - self.done) / self.done
            estimate = f"{left:.0f} s" if left < 120 else f"{left / 60:.0f} min"
            state = f"{self.done:,} of {self.total:,} rows, about {estimate} left"
        log.info(f"{self.doing} {self.what}: {state}")


@contextmanager
def showing_progress(is_shown: bool) -> Iterator[None]:
    """Put the lines on standard error, unless logging already shows them."""
    if not is_shown or log.isEnabledFor(logging.INFO):
        yield
        return
    handler, level = logging.StreamHandler(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = True
