"""What a run writes as it goes: its state, so that it can be resumed, and what it measures."""

from __future__ import annotations

import io
import json
import logging
import math
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from everyclass.declaration import flag_of
from everyclass.errors import InputError
from everyclass.io.files import replacing_file
from everyclass.model.folder import FORMAT_VERSION
from everyclass.settings import Settings
from everyclass.training.gradient.ranks import Ranks

log = logging.getLogger("everyclass")
_SECONDS_BETWEEN = 5.0
_MOST_TIME_SAVING = 0.02
Entry = dict[str, Any]
_PER_CLASS = ("recall", "pseudo_labeled", "kept")
_MOST_ENTRIES = 200
_REMEDY = "Use --overwrite in place of --resume to start again."


def _saved(settings: Settings, ranks: Ranks) -> dict[str, Any] | None:
    """The checkpoint to resume from. The first rank alone reads it, so no disk need be shared."""
    path = Path(settings.checkpoint or "")
    is_there = ranks.rank == 0 and settings.resume and path.exists()
    content = ranks.first(path.read_bytes() if is_there else None)
    if content is None:
        return None
    try:
        saved = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        saved = {"format": None, "steps": None, "fingerprint": saved["fingerprint"]} | saved
    except Exception as error:  # torch raises many kinds, none of them documented
        raise InputError(f"The checkpoint {path} is damaged. {_REMEDY}") from error
    if saved["format"] != FORMAT_VERSION:
        raise InputError(
            f"The checkpoint {path} is from another release of everyclass. "
            f"Finish the run with that release. {_REMEDY}"
        )
    return saved


def planned_steps(settings: Settings, ranks: Ranks) -> int | None:
    """Of the run that is resumed, which may have had another machine or time limit."""
    saved = _saved(settings, ranks)
    return saved["steps"] if saved else None


class Checkpoints:
    """One file, replaced whole. `fingerprint` stands for the data and the settings of the run."""

    def __init__(self, settings: Settings, fingerprint: str, ranks: Ranks) -> None:
        self.settings, self.fingerprint, self.ranks = settings, fingerprint, ranks
        self.path = Path(settings.checkpoint or "")
        self._due = time.monotonic() + _SECONDS_BETWEEN
        self._stop_signal: int | None = None
        self._stops = self._has_failed = False

    def restored(self) -> dict[str, Any] | None:
        if (saved := _saved(self.settings, self.ranks)) is None:
            return None
        if saved["fingerprint"] != self.fingerprint:
            now, then = self.settings.lasting(), saved.get("settings", {})
            changed = [flag_of(name) for name in now if now[name] != then.get(name)]
            cause = ", ".join(changed) or "the rows, the goal or the encoder"
            raise InputError(
                f"The checkpoint {self.path} is from a run with other data or settings: {cause}. "
                f"Repeat that run's command. {_REMEDY}"
            )
        log.info(f"Resuming from step {saved['state']['step']:,}.")
        return saved["state"]

    def is_due(self) -> bool:
        """Every rank gets the same answer, and learns of a signal that another one got."""
        stop, is_late = self.ranks.most(self._stop_signal or 0, time.monotonic() >= self._due)
        self._stops = bool(stop)
        self._stop_signal = self._stop_signal or int(stop) or None
        return bool(stop or is_late)

    def save(self, state: dict[str, Any]) -> None:
        began, content = time.monotonic(), io.BytesIO()
        if self.ranks.rank == 0:
            saved = {"format": FORMAT_VERSION, "fingerprint": self.fingerprint, "state": state}
            saved |= {"steps": self.settings.steps, "settings": self.settings.lasting()}
            torch.save(saved, content)
            try:
                with replacing_file(self.path) as temporary:
                    temporary.write_bytes(content.getbuffer())
                self._has_failed = False
            except InputError as error:  # a run is worth more than its checkpoint
                if not self._has_failed:
                    log.warning(f"Step {state['step']:,} has no checkpoint. {error}")
                self._has_failed = True
        self.ranks.gather(None)  # no rank leaves before the file is whole
        now = time.monotonic()
        self._due = now + max(_SECONDS_BETWEEN, (now - began) / _MOST_TIME_SAVING)
        if self._stops:
            if not self._has_failed:
                log.info(f"Stopped and saved at step {state['step']:,}. Go on with --resume.")
            raise _Stopped

    @contextmanager
    def holding_signals(self) -> Iterator[None]:
        """Ctrl-C and SIGTERM wait for the step to end and be saved, and then take their course."""
        numbers = (signal.SIGINT, signal.SIGTERM)
        is_main = threading.current_thread() is threading.main_thread()
        handlers = {number: signal.getsignal(number) for number in numbers if is_main}
        handlers = {
            n: handler for n, handler in handlers.items() if handler not in (None, signal.SIG_IGN)
        }
        for number in handlers:
            signal.signal(number, self._note)
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
            if self._stop_signal is not None:
                signal.raise_signal(self._stop_signal)

    def _note(self, number: int, frame: object) -> None:
        if number == self._stop_signal == signal.SIGINT and self.ranks.size == 1:
            raise _Stopped  # a second Ctrl-C will not wait for the step
        self._stop_signal = number


class _Stopped(KeyboardInterrupt):
    """Ends training even if the program's own handler of the signal carries on."""


class History:
    def __init__(
        self,
        classes: Sequence[str] = (),
        file: str | os.PathLike[str] | None = None,
        tensorboard: str | os.PathLike[str] | None = None,
    ) -> None:
        self.classes, self.file, self.tensorboard = classes, file, tensorboard
        self.entries: list[Entry] = []
        self._board: Any = None

    def start(self, entries: list[Entry], step: int) -> None:
        """A killed run wrote on past its checkpoint, and those lines go."""
        self.entries = entries
        if self.file is not None:
            with replacing_file(self.file) as temporary:
                temporary.write_text("".join(map(self._line, entries)), encoding="utf-8")
        if self.tensorboard is not None:
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(os.fspath(self.tensorboard), purge_step=step + 1)

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        if self.file is not None:
            with Path(self.file).open("a", encoding="utf-8") as stream:
                stream.write(self._line(entry))
        if self._board is not None:
            scalars = {f"multipliers/{n}": value for n, value in enumerate(entry["multipliers"])}
            for name in _PER_CLASS:
                pairs = zip(self.classes, entry[name], strict=True)
                scalars |= {f"{name}/{of}": value for of, value in pairs}
            for tag, value in (scalars | {"loss": entry["loss"]}).items():
                self._board.add_scalar(tag, value, entry["step"])
            self._board.flush()

    def close(self) -> None:
        if self._board is not None:
            self._board.close()

    def _line(self, entry: Entry) -> str:
        line = {"step": entry["step"], "loss": _finite(entry["loss"])}
        line["multipliers"] = list(map(_finite, entry["multipliers"]))
        for name in _PER_CLASS:
            line[name] = dict(zip(self.classes, map(_finite, entry[name]), strict=True))
        return json.dumps(line) + "\n"

    def for_report(self) -> list[Entry]:
        """A long run's entries, merged until a chart can hold them."""
        merged, span = [], -(-len(self.entries) // _MOST_ENTRIES)
        for start in range(0, len(self.entries), span):
            group = self.entries[start : start + span]
            counts = {n: np.sum([e[n] for e in group], axis=0) for n in ("pseudo_labeled", "kept")}
            merged.append({n: group[-1][n] for n in ("step", "recall", "multipliers")} | counts)
        return merged


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
