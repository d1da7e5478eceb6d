"""What the user says about columns, and what is made of the guesses at the others."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from everyclass.data import folders, guessing, recognition
from everyclass.data.columns import CategoryColumn, Column, NumberColumn
from everyclass.data.embedded import ImageColumn, TextColumn
from everyclass.data.plan import LeftOut
from everyclass.data.remarks import quoted
from everyclass.data.table import Table
from everyclass.encoders.source import IMAGE
from everyclass.errors import InputError

Names = str | Iterable[str]


def as_names(names: Names | None) -> list[str]:
    if isinstance(names, str | int):
        return [str(names)]
    return [str(name) for name in (() if names is None else names)]


def stated_roles(
    table: Table, label_at: int, ignore: list[str], text: list[str], image: list[str]
) -> dict[str, Column | LeftOut]:
    """The columns that need no guess."""
    flags = {table.names[label_at]: "--label"}
    roles: dict[str, Column | LeftOut] = {}
    if table.files:
        flags[table.files] = f"--{table.files}"
        roles[table.files] = (ImageColumn if table.files == IMAGE else TextColumn)(table.files)
    for flag, names, kind in (("--text", text, TextColumn), ("--image", image, ImageColumn)):
        for name in (table.names[table.require(given, flag)] for given in names):
            if flags.setdefault(name, flag) != flag:
                raise InputError(f"{flag} and {flags[name]} both name {quoted(name)}. Change one.")
            roles[name] = kind(name)
    for name in (table.names[table.require(given, "--ignore")] for given in ignore):
        if name in roles and not isinstance(roles[name], LeftOut):
            raise InputError(f"--ignore and {flags[name]} both name {quoted(name)}. Change one.")
        roles[name] = LeftOut(name, guessing.IGNORED)
    roles.pop(table.names[label_at], None)
    return roles


def feature_positions(table: Table, label_at: int) -> dict[str, int]:
    no_features = {label_at, folders.FILE_AT} if table.files else {label_at}
    return {name: index for index, name in enumerate(table.names) if index not in no_features}


def sort_guesses(
    guesses: Sequence[Column | LeftOut], table: Table, need_features: bool
) -> tuple[tuple[Column, ...], tuple[LeftOut, ...]]:
    usable = [guess for guess in guesses if not isinstance(guess, LeftOut)]
    if not usable:
        guesses = [_last_resort(guess) for guess in guesses]
    elif len(usable) == 1 and _has_many_phrases(usable[0]):
        guesses = [TextColumn(guess.name) if guess is usable[0] else guess for guess in guesses]
    columns = tuple(guess for guess in guesses if not isinstance(guess, LeftOut))
    left_out = [guess for guess in guesses if isinstance(guess, LeftOut)]
    guessed = [entry for entry in left_out if entry.reason != guessing.IGNORED]
    reasons = {entry.reason for entry in guessed}
    unread = {guessing.OPAQUE, guessing.ABSENT_IMAGES}
    if need_features and not columns and (guessing.CONSTANT not in reasons or reasons & unread):
        why = "; ".join(f"{quoted(entry.name)} is {entry.reason}" for entry in guessed[:8])
        raise InputError(
            f"{table.source} has no column to learn from: {why or 'only the label is left'}. "
            "Add columns of numbers, categories or dates, or name one with --text or --image."
        )
    ignored = sorted(set(left_out) - set(guessed), key=lambda entry: entry.name)
    return columns, (*guessed, *ignored)


def _last_resort(guess: Column | LeftOut) -> Column | LeftOut:
    """With nothing else to learn from, these were more likely meant as features."""
    reason = guess.reason if isinstance(guess, LeftOut) else None
    if reason == guessing.SHORT_TEXT:
        return TextColumn(guess.name)
    return NumberColumn(guess.name) if reason == guessing.ROW_COUNT else guess


def _has_many_phrases(column: Column) -> bool:
    """A table's only column, with so many values, is short texts of which some recur."""
    levels = column.levels if isinstance(column, CategoryColumn) else ()
    return len(levels) >= 200 and recognition.are_words(levels)
