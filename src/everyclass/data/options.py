"""What a user can say about a file, and the limits on what is read."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from everyclass.errors import InputError, choices_hint

# A path ("-" is standard input), a pandas, polars or Arrow table, or a numpy array.
Data: TypeAlias = Any

MAX_CLASSES = 2_000  # rules and reports hold a matrix of classes by classes
MAX_SUBGROUPS = 1_000
MAX_COLUMNS = 20_000
MAX_CELL_CHARACTERS = 1_000_000
MAX_LABEL_CHARACTERS = 1_000
MAX_LEVELS = 1_000

_SEPARATOR_NAMES = {
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "\\t": "\t",
    "pipe": "|",
    "space": " ",
}


@dataclass(frozen=True)
class ReadOptions:
    """Settles what a file leaves open. Whatever is None is worked out from the file."""

    no_header: bool = False
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    date_order: str | None = None

    @classmethod
    def of(cls, keywords: dict[str, Any], others: Iterable[str] = ()) -> ReadOptions:
        """From the keywords that a function did not take itself. `others` are those it does."""
        if unknown := keywords.keys() - cls.__dataclass_fields__.keys():
            hint = choices_hint(min(unknown), [*others, *cls.__dataclass_fields__])
            raise InputError(f"There is no keyword {min(unknown)!r}. {hint}")
        return cls(**keywords)

    def __post_init__(self) -> None:
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(self.separator, self.separator)
            if len(separator) != 1 or separator in '"\r\n\0':
                raise InputError(
                    f"--separator {self.separator!r} cannot separate cells. "
                    "Give one character, or comma, semicolon, tab, pipe or space."
                )
            object.__setattr__(self, "separator", separator)
        if self.decimal is not None:
            decimal = {"point": ".", "comma": ","}.get(self.decimal, self.decimal)
            if decimal not in (".", ","):
                raise InputError(f"--decimal is point or comma, not {self.decimal!r}.")
            object.__setattr__(self, "decimal", decimal)
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(f"--date-order is dmy or mdy, not {self.date_order!r}.")
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except (LookupError, ValueError):
                raise InputError(
                    f"--encoding {self.encoding!r} is unknown. Try utf-8, cp1252 or shift-jis."
                ) from None


DEFAULT_OPTIONS = ReadOptions()
