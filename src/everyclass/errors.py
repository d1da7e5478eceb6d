"""The one error that the product raises on purpose."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input or usage. The message gives the cause, the place and the remedy."""


def choices_hint(wrong: str, choices: Iterable[str], most: int = 15) -> str:
    """A sentence that offers the nearest of `choices`, or else lists them."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(wrong.casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    names = list(by_folded.values())
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return f"Choose from: {', '.join(names[:most])}{more}."


def first_sentence(error: BaseException) -> str:
    return " ".join(str(error).split()).split(". ")[0][:200].rstrip(".") or type(error).__name__


def root_cause(error: BaseException) -> str:
    """For a user's own code, whose failure a library has wrapped in errors of its own."""
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {first_sentence(error)}" if str(error) else repr(error)
