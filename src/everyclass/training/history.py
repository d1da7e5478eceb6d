"""What the loop measures, written as it goes: JSON Lines, and TensorBoard if asked for."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from everyclass.files import replacing_file

Entry = dict[str, Any]
_PER_CLASS = ("recall", "pseudo_labeled", "kept")
_MOST_ENTRIES = 200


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
