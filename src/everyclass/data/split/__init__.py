"""Cuts a long-tailed split from a labeled data set, and writes it as Parquet files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from everyclass.data.split.cifar import open_cifar
from everyclass.data.split.long_tail import (
    LABEL,
    LABELED,
    POOL,
    VALIDATION,
    Part,
    Parts,
    Request,
    assign,
    plan_sizes,
)
from everyclass.data.split.tables import open_tables
from everyclass.errors import InputError
from everyclass.io.files import check_output, replacing_file
from everyclass.settings import DEFAULT_OPTIONS, ReadOptions

TRAIN, VAL, TEST = "train.parquet", "val.parquet", "test.parquet"
_MARK = {b"written_by": b"everyclass split"}


@dataclass(frozen=True)
class Split:
    counts: dict[str, tuple[int, ...]]  # head first: labeled, unlabeled, validation and test rows
    files: list[str]
    notes: list[str]
    warnings: list[str]


def write_split(
    data: str,
    out: str,
    request: Request,
    *,
    label: str = LABEL,
    options: ReadOptions = DEFAULT_OPTIONS,
    overwrite: bool = False,
) -> Split:
    source, folder = Path(data).expanduser(), Path(out).expanduser()
    _check_destination(folder, source, overwrite)
    wanted = request.classes or request.proportions.classes
    parts = (open_cifar(source, data) if data not in ("", "-") else None) or open_tables(
        data, label, options, wanted, request.proportions.unused_columns
    )
    classes, codes = parts.classes[:wanted], parts.training.codes
    if wanted and len(classes) < wanted:
        raise InputError(
            f"{data} has {len(classes)} classes, and {wanted} are asked for. "
            f"Give --classes {len(classes)} or fewer."
        )
    try:
        sizes = plan_sizes(classes, _counts(codes, len(classes)), request, data)
    except InputError as error:  # a warning may hold the cause, such as a misspelled class
        raise InputError(" ".join([str(error), *parts.remarks()[1]])) from None
    roles = assign(codes, sizes, request.seed)
    tested = _counts(parts.test.codes if parts.test else codes[:0], len(classes))
    files = [TRAIN, *[VAL] * (sizes.val > 0), *[TEST] * bool(tested.any())]

    # No file takes its place until all are written.
    with ExitStack() as finishing:
        paths = {name: finishing.enter_context(replacing_file(folder / name)) for name in files}
        is_in = {TRAIN: np.isin(roles, (LABELED, POOL)), VAL: roles == VALIDATION}
        _write(parts, parts.training, np.where(roles == POOL, -1, codes), is_in, paths)
        if parts.test and TEST in paths:
            is_tested = (parts.test.codes >= 0) & (parts.test.codes < len(classes))
            _write(parts, parts.test, parts.test.codes, {TEST: is_tested}, paths)

    notes, warnings = parts.remarks()
    warnings += _remove_stale([folder / name for name in (VAL, TEST) if name not in files])
    counts: dict[str, tuple[int, ...]] = {
        classes[code]: (int(labeled), int(unlabeled), sizes.val, int(tested[code]))
        for code, labeled, unlabeled in zip(
            sizes.order, sizes.labeled, sizes.unlabeled, strict=True
        )
    }
    return Split(counts, files, notes + sizes.notes, warnings)


def _counts(codes: np.ndarray, classes: int) -> np.ndarray:
    return np.bincount(codes[codes >= 0], minlength=classes)[:classes]


def _check_destination(folder: Path, source: Path, overwrite: bool) -> None:
    if source.is_dir() and folder.resolve().is_relative_to(source.resolve()):
        raise InputError(
            f"--out {folder} is inside the data, {source}, and would be read as part of it. "
            "Choose a folder outside."
        )
    for file in (folder / name for name in (TRAIN, VAL, TEST)):
        check_output(file, [source])
        if file.exists() and not overwrite:
            raise InputError(f"{file} exists. Choose another --out, or pass --overwrite.")


def _write(
    parts: Parts,
    part: Part,
    shown: np.ndarray,
    is_in: dict[str, np.ndarray],
    paths: dict[str, Path],
) -> None:
    """One pass over `part`. `shown` is the class to write for each row, or -1."""
    writers: dict[str, pq.ParquetWriter] = {}
    with ExitStack() as closing:
        for rows, table in _tables(parts, part, shown, np.any(list(is_in.values()), axis=0)):
            for name, mask in is_in.items():
                if not mask[rows].any():
                    continue
                if name not in writers:
                    schema = table.schema.with_metadata(_MARK)
                    writers[name] = closing.enter_context(pq.ParquetWriter(paths[name], schema))
                writers[name].write_table(table.filter(mask[rows]))


def _tables(
    parts: Parts, part: Part, shown: np.ndarray, wanted: np.ndarray
) -> Iterator[tuple[np.ndarray, pa.Table]]:
    names, pending = pa.array(parts.classes, pa.string()), np.flatnonzero(wanted)
    for columns in part.rows(wanted):
        rows, pending = np.split(pending, [len(next(iter(columns.values())))])
        columns[LABEL] = names.take(pa.array(shown[rows], mask=shown[rows] < 0))
        yield rows, pa.table({name: columns[name] for name in parts.columns})


def _remove_stale(files: Sequence[Path]) -> list[str]:
    """A part of an earlier split may share rows with this one. Anyone else's file stays."""
    warnings = []
    for file in filter(Path.exists, files):
        with suppress(OSError, pa.ArrowException):
            if _MARK.items() <= (pq.read_schema(file).metadata or {}).items():
                file.unlink()
                continue
        warnings.append(f"{file} is not part of this split, and was left as it is.")
    return warnings
