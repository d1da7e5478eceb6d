"""Save the loop's state now and then, and when asked to stop, so that a run can be resumed."""

from __future__ import annotations

import io
import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from everyclass.errors import InputError
from everyclass.files import replacing_file

_SECONDS_BETWEEN = 5.0
_MOST_TIME_SAVING = 0.02


class Checkpoints:
    """One file, replaced whole. `fingerprint` stands for the data and the settings of the run."""

    def __init__(self, path: Path, fingerprint: str, resume: bool) -> None:
        self.path, self.fingerprint, self.resume = path, fingerprint, resume
        self._due = time.monotonic() + _SECONDS_BETWEEN
        self._stop_signal: int | None = None

    def restored(self) -> dict[str, Any] | None:
        if not (self.resume and self.path.exists()):
            return None
        remedy = "Use --overwrite in place of --resume to start again."
        try:
            saved = torch.load(self.path, map_location="cpu", weights_only=True)
            fingerprint, state = saved["fingerprint"], saved["state"]
        except Exception as error:  # torch raises many kinds, none of them documented
            raise InputError(f"The checkpoint {self.path} is damaged. {remedy}") from error
        if fingerprint != self.fingerprint:
            raise InputError(
                f"The checkpoint {self.path} is from a run with other data or settings. "
                f"Repeat that run's command. {remedy}"
            )
        logging.getLogger("everyclass").info(f"Resuming from step {state['step']:,}.")
        return state

    @property
    def is_due(self) -> bool:
        return self._stop_signal is not None or time.monotonic() >= self._due

    def save(self, state: dict[str, Any]) -> None:
        began, content = time.monotonic(), io.BytesIO()
        torch.save({"fingerprint": self.fingerprint, "state": state}, content)
        with replacing_file(self.path) as temporary:
            temporary.write_bytes(content.getbuffer())
        now = time.monotonic()
        self._due = now + max(_SECONDS_BETWEEN, (now - began) / _MOST_TIME_SAVING)
        if self._stop_signal is not None:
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
        self._stop_signal = number


class _Stopped(KeyboardInterrupt):
    """Ends training even if the program's own handler of the signal carries on."""
