"""All that was decided about a table at fit, and its form in `model.json`."""

from __future__ import annotations

from dataclasses import Field, dataclass, field, fields, is_dataclass, replace
from typing import Any, cast

from everyclass.data.columns import KINDS, Column, DimensionColumn
from everyclass.data.labels import ClassIndex
from everyclass.errors import InputError
from everyclass.modalities import NetworkColumn
from everyclass.modalities.base import (
    BlockColumn,
    Store,
    TrainedEncoder,
)
from everyclass.modalities.text import (
    TfidfColumn,
)

# A field with this may be absent from a stored model, and then has its default.
SINCE_FORMAT_2 = {"since": 2}


@dataclass(frozen=True)
class LeftOut:
    name: str
    reason: str


@dataclass(frozen=True)
class Plan:
    label: str
    classes: tuple[str, ...]
    columns: tuple[Column, ...] = ()
    subgroup: str | None = None
    subgroups: tuple[str, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    header: tuple[str, ...] = ()  # the training table's columns, to match others by position
    named: bool = True
    decimal: str | None = None  # how the training table was spelled, for files that do not show it
    date_order: str | None = None
    label_type: str = "str"  # or "int" or "bool", where the labels came typed so
    group: str | None = field(default=None, metadata=SINCE_FORMAT_2)
    time: str | None = field(default=None, metadata=SINCE_FORMAT_2)
    weight: str | None = field(default=None, metadata=SINCE_FORMAT_2)
    unlabeled_mark: str | None = field(default=None, metadata=SINCE_FORMAT_2)
    numbered: bool = field(default=False, metadata=SINCE_FORMAT_2)  # as in `Table`
    # Pairs of a class and what the user says of it. Only training reads them.
    descriptions: tuple[tuple[str, str], ...] = field(default=(), metadata={"stored": False})

    @property
    def class_index(self) -> ClassIndex:
        """Reads a table's labels as in training."""
        return ClassIndex(self.classes, self.unlabeled_mark)

    @property
    def typed_classes(self) -> tuple[str, ...] | tuple[int, ...] | tuple[bool, ...]:
        """The classes in the type that the user gave them."""
        if self.label_type == "bool":
            return tuple(name == "True" for name in self.classes)
        return tuple(map(int, self.classes)) if self.label_type == "int" else self.classes

    @property
    def categories(self) -> tuple[int, ...]:
        """For each feature, 0 if it is a number, else the count of its known levels."""
        return tuple(count for column in self.columns for count in column.features.values())

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(name for column in self.columns for name in column.features)

    @property
    def embedded(self) -> tuple[bool, ...]:
        """For each feature, whether it is a dimension of an encoder's or a given embedding."""
        return tuple(
            isinstance(c, BlockColumn | DimensionColumn) for c in self.columns for _ in c.features
        )

    @property
    def on_one_scale(self) -> tuple[int, ...]:
        """Features whose sizes say how much they matter. TF-IDF's weakest directions are noise."""
        owners = [column for column in self.columns for _ in column.features]
        return tuple(at for at, column in enumerate(owners) if isinstance(column, TfidfColumn))

    @property
    def network_column(self) -> NetworkColumn | None:
        return next((c for c in self.columns if isinstance(c, NetworkColumn)), None)

    @property
    def store(self) -> Store | None:
        """Where the contents wait, until the network that is to read them has been trained."""
        reader = self.network_column and self.network_column.reader
        return reader if isinstance(reader, Store) else None

    def reading_with(self, encoder: TrainedEncoder | None) -> Plan:
        """The plan that reads rows through a trained network, if there is one."""
        if (column := self.network_column) is None and encoder is None:
            return self
        if encoder is None or column is None:
            raise ValueError("its network does not match its columns")
        return replace(self, columns=(replace(column, width=len(self.classes), reader=encoder),))

    def to_json(self) -> dict[str, Any]:
        stored = _to_json(self)
        stored["columns"] = [{"kind": c.kind, **_to_json(c)} for c in self.columns]
        return stored

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Plan:
        try:
            plan = cast(Plan, _from_json(cls, stored))
            plan._check()
        except (KeyError, TypeError, ValueError) as error:
            cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
            raise InputError(
                f"The model's description of its columns is damaged: {cause}. "
                "Restore the model from a copy, or fit it again."
            ) from error
        return plan

    def _check(self) -> None:
        names = [column.name for column in self.columns]
        lists = {"classes": self.classes, "columns": names, "subgroups": self.subgroups}
        for what, values in (lists | {"header": self.header}).items():
            if len(set(values)) < len(values):
                raise ValueError(f"a name is repeated in {what}")
        if len(self.classes) < 2:
            raise ValueError("it has fewer than two classes")
        if self.label_type not in ("str", "int", "bool") or self.classes != tuple(
            map(str, self.typed_classes)
        ):
            raise ValueError("the classes are not of the stated type")
        if (self.subgroup is None) != (not self.subgroups):
            raise ValueError("the subgroups do not match the subgroup column")
        if self.decimal not in (None, ".", ",") or self.date_order not in (None, "dmy", "mdy"):
            raise ValueError("the decimal mark or the date order is unknown")


def _stored(record: Any) -> list[Field[Any]]:
    return [one for one in fields(record) if one.metadata.get("stored", True)]


def _to_json(value: Any) -> Any:
    if is_dataclass(value):
        return {one.name: _to_json(getattr(value, one.name)) for one in _stored(value)}
    return list(map(_to_json, value)) if isinstance(value, tuple) else value


def _from_json(record_type: Any, stored: Any) -> Any:
    """Build a dataclass, checking each stored value against its field's annotation."""
    wanted = [f for f in _stored(record_type) if f.name in stored or "since" not in f.metadata]
    return record_type(**{f.name: _checked(f.name, str(f.type), stored[f.name]) for f in wanted})


def _checked(name: str, annotation: str, value: Any) -> Any:
    if annotation.endswith(" | None"):
        return None if value is None else _checked(name, annotation.removesuffix(" | None"), value)
    if annotation.startswith("tuple[") and isinstance(value, list):
        item = annotation.removeprefix("tuple[").removesuffix(", ...]")
        return tuple(_checked(name, item, entry) for entry in value)
    if annotation == "Column":
        return _from_json(KINDS[value["kind"]], value)
    if annotation == "LeftOut":
        return _from_json(LeftOut, value)
    if annotation == "float" and type(value) in (int, float) and abs(value) < 1e300:
        return float(value)
    if annotation in ("str", "bool", "int") and type(value).__name__ == annotation:
        return value
    raise ValueError(f"{name!r} has a value of the wrong kind")
