"""What a model remembers of the sheets that were added, and what the last one gained."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from everyclass.data.added_labels import Round
from everyclass.data.dataset import Dataset, fingerprints
from everyclass.errors import counted, listed
from everyclass.model import Fitted
from everyclass.model.parts import Part
from everyclass.progress import Clock
from everyclass.settings import Settings

_FIGURES = ("objective", "mean_recall")


@dataclass(frozen=True, eq=False)
class Labeling(Part):
    """Every row that a sheet held, even if it was left empty, and whether it was `chosen`."""

    name: ClassVar[str] = "labeling"

    fingerprints: np.ndarray
    chosen: np.ndarray

    def __post_init__(self) -> None:
        if self.fingerprints.ndim != 1 or self.fingerprints.shape != self.chosen.shape:
            raise ValueError("its arrays differ in length")


def after_round(
    fitted: Fitted,
    data: Dataset,
    added: Round,
    train: Callable[..., Fitted],
    settings: Settings,
    clock: Clock,
) -> Fitted:
    """The gain takes a second fit, which `train` makes as it made the first."""
    can_refit = not settings.is_end_to_end and clock.left > (settings.time_limit or 0) / 2
    rows, now = data.take(added.rows), data.labels[added.rows]
    chosen = np.zeros(len(rows), dtype=bool) if rows.chosen is None else rows.chosen
    earlier = data.labels.copy()
    earlier[added.rows] = added.before
    found = np.setdiff1d(now[now >= 0], earlier)
    entry: dict[str, Any] = {
        "sheet": added.last,
        "labels": int((now != added.before).sum()),
        "new_classes": [fitted.plan.classes[code] for code in found],
    }
    fitted.record["round"], summary = entry, fitted.record["training"]["summary"]
    if len(found) < len(fitted.plan.classes) and entry["labels"]:
        # Both fits have to know the same classes, so both get the rows of the new ones.
        earlier = np.where(np.isin(data.labels, found), data.labels, earlier)
        if can_refit and (earlier != data.labels).any():
            first = (
                None if data.first_labels is None else np.where(earlier < 0, -1, data.first_labels)
            )
            fewer = replace(data, labels=earlier, first_labels=first)
            quiet = replace(settings, checkpoint=None, history=None, tensorboard=None, resume=False)
            without = train(fewer, settings=quiet, clock=Clock()).record
            entry["before"] = {name: without[name] for name in _FIGURES}
        summary.append(_sentence(entry, fitted.record, can_refit))
    return fitted.keeping(Labeling(fingerprints(rows.identity), chosen))


def _sentence(entry: dict[str, Any], record: dict[str, Any], can_refit: bool) -> str:
    labels = f"the {counted(entry['labels'], 'new label')} of {entry['sheet']}"
    found = f" They brought {listed(entry['new_classes'])}." * bool(entry["new_classes"])
    if "before" not in entry:
        why = "no held-out row is of their classes" if can_refit else "that takes a second fit"
        return f"The gain from {labels} is not measured: {why}.{found}"
    changes, is_clear = {}, False
    for key in _FIGURES:
        before, after = entry["before"][key]["value"], record[key]["value"]
        if before is not None and after is not None:
            name = record[key].get("name", "mean-recall")
            changes[name] = f"{name} from {before:.3f} to {after:.3f}"
            low, high = record[key].get("interval") or (-np.inf, np.inf)
            is_clear |= not low <= before <= high
    if not changes:
        return f"The gain from {labels} is not measured: too few rows are held out.{found}"
    return (
        f"The gain from {labels}, on {record['measured_on']}: {', '.join(changes.values())}"
        f"{'' if is_clear else ', which is within the intervals'}.{found}"
    )
