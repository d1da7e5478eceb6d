"""How a setting is declared and checked."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Self

from everyclass.errors import InputError, choices_hint

_ABOVE_0 = math.ulp(0)


@dataclass(frozen=True)
class Declaration:
    """With no `help` it is for Python alone. `limits` are a number's kind, the least that it may
    be, and what it stays below. One that `is_negatable` is True, False (`--no-NAME`) or None.
    `of_pool` says that it only matters to pseudo-labels.
    """

    section: str = ""
    help: str = ""
    metavar: str = "NAME"
    choices: Collection[str] = ()
    limits: tuple[type, float, float] | None = None
    is_repeatable: bool = False
    is_negatable: bool = False
    of_pool: bool = False


def setting(*words: Any, default: Any = None, **traits: Any) -> Any:
    declared = Declaration(*words, **{"is_repeatable": default == ()} | traits)
    return field(default=default, metadata={"declared": declared})


def whole(least: int, above: float = math.inf) -> tuple[type, float, float]:
    return Integral, least, above


def real(least: float = _ABOVE_0, above: float = math.inf) -> tuple[type, float, float]:
    return Real, least, above


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"Unknown {name} {value!r}. {choices_hint(str(value), choices)}")


def _check_number(name: str, value: Any, kind: type, least: float, above: float) -> None:
    if isinstance(value, kind) and least <= value < above:  # type: ignore[operator]
        return
    what = "a whole number" if kind is Integral else "a number"
    limits = "above 0" if least == _ABOVE_0 else f"of at least {least}"
    limits += f" and below {above}" * (above < math.inf)
    raise InputError(f"{flag_of(name)} must be {what} {limits}, not {value!r}.")


def as_names(given: Any) -> tuple[str, ...]:
    """From nothing, one value or several."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    return tuple(map(str, given if is_several else [] if given is None else [given]))


@dataclass(frozen=True)
class Declared:
    @classmethod
    def declarations(cls) -> dict[str, Declaration]:
        return {one.name: one.metadata["declared"] for one in fields(cls) if one.metadata}

    @classmethod
    def among(cls, keywords: dict[str, Any]) -> Self:
        """From those of `keywords` that are its own, which it takes out."""
        return cls(**{name: keywords.pop(name) for name in cls.declarations() if name in keywords})

    def __post_init__(self) -> None:
        for name, declared in self.declarations().items():
            if (value := getattr(self, name)) is None and getattr(type(self), name) is None:
                continue
            if declared.choices:
                check_choice(name, value, declared.choices)
            if declared.limits:
                _check_number(name, value, *declared.limits)
            if declared.is_repeatable:
                object.__setattr__(self, name, as_names(value) or getattr(type(self), name))
