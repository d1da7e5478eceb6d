"""When a model was fitted, from what, and by which version. It holds no cell and no folder."""

from __future__ import annotations

import os
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypedDict

from everyclass.declaration import Declared
from everyclass.io.files import last_name
from everyclass.modalities.text.modality import STATIC, distilled_from

if TYPE_CHECKING:
    from everyclass.model.fitted import Fitted

_MAY_BE_PATHS = {"unlabeled", "add_labels", "descriptions", "val", "costs", "class_mix", "weights"}
_MAY_BE_PATHS |= {"label", "encoder", "translator", "tensorboard"}


class Origin(TypedDict, total=False):
    """Times are in UTC. A model of format 1 or 2 has at most the `version` that saved it."""

    fitted_at: str
    tuned_at: str
    data: str
    settings: dict[str, Any]
    version: str


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def origin_of(data: Any, *groups: Declared, **others: Any) -> Origin:
    """Of a fit that has just ended. Its settings are those that differ from their defaults."""
    settings = {name: _shown(one, True) for name, one in others.items() if one is not None}
    for group in groups:
        for name, declared in group.declarations().items():
            value = getattr(group, name)
            if not declared.help or _is_same(value, getattr(type(group), name)):  # flags alone
                continue
            shown = partial(_shown, may_be_path=name in _MAY_BE_PATHS)
            settings[name] = list(map(shown, value)) if declared.is_repeatable else shown(value)
    source = "standard input" if _is_same(data, "-") else _shown(data, may_be_path=True)
    return Origin(fitted_at=now(), data=source, settings=settings, version=version("everyclass"))


def retuned(origin: Origin, goal: Declared, val: Any) -> Origin:
    """With the goal that the model has now, so that a fit with these settings has it too."""
    changed = origin_of("", goal, val=val)["settings"]
    settings = origin.get("settings", {}) | changed
    if settings.get("require") == ["none"]:
        settings = {name: settings[name] for name in settings if name not in ("require", "assure")}
    if changed.get("objective", "cost") != "cost":
        settings.pop("costs", None)
    elif "costs" in changed:
        settings.pop("objective", None)
    return {**origin, "settings": settings, "tuned_at": now()}


def described(fitted: Fitted) -> dict[str, Any]:
    """The record of `inspect`. What the model does not know of its origin is None."""
    plan = fitted.plan
    columns = [
        {"name": one.name, "kind": one.kind, "encoder": getattr(one, "encoder", "") or None}
        for one in plan.columns
    ]
    return {
        **dict.fromkeys(Origin.__annotations__),
        **fitted.origin,
        "label": plan.label,
        "classes": list(plan.classes),
        "columns": columns,
        "standalone": fitted.is_standalone,
        "goal": fitted.goal.to_json(),
        "report": fitted.record,
    }


def _is_same(value: Any, default: Any) -> bool:
    return type(value) is type(default) and bool(value == default)


def _shown(value: Any, may_be_path: bool) -> Any:
    """A path by its last name, and what was given in memory by its type."""
    if isinstance(value, str | os.PathLike):
        if may_be_path and ":" in str(value) and (start := distilled_from(value)):
            return f"{STATIC}:{last_name(start)}"
        return last_name(value) if may_be_path else os.fspath(value)
    if isinstance(value, Integral):
        return value if isinstance(value, bool) else int(value)
    return float(value) if isinstance(value, Real) else f"<{type(value).__name__}>"
