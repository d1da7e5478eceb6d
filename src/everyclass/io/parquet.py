"""Parquet files and folders, and Arrow files: Feather, and those of the `datasets` library."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from everyclass.errors import InputError, listed
from everyclass.io.cells import SUFFIX
from everyclass.io.frames import as_declared, open_arrow, plain
from everyclass.io.streams import File, Source
from everyclass.io.table import Chunk, Expected, Remarks, Table, rows_per_chunk

ARROW_STREAM = b"\xff\xff\xff\xff"
_BYTES_PER_CHUNK = 1 << 25


def open_file(file: File, expected: Expected) -> Table:
    return _open_parts([(file.unpacked(), {})], file.name, expected)


def open_feather(file: File, expected: Expected) -> Table:
    opener = pa.ipc.open_stream if file.start.startswith(ARROW_STREAM) else pa.ipc.open_file
    return _open_mapped([file.unpacked()], opener, file.name, expected)


def _open_mapped(sources: Sequence[Source], opener: Any, name: str, expected: Expected) -> Table:
    try:
        mapped = (pa.memory_map(str(one)) if isinstance(one, Path) else one for one in sources)
        table = pa.concat_tables(opener(one).read_all() for one in mapped)
    except TypeError as error:  # pandas cannot read back its own categorical of intervals
        raise InputError(
            f"Cannot read a column type of {name}: {error}. Save it as CSV."
        ) from error
    table.validate(full=True)
    return open_arrow(table, Remarks(name), expected)


def open_folder(folder: Path, name: str, expected: Expected) -> Table | None:
    """Every Parquet file below `folder`, if any. Subfolders named `column=value` give a column."""
    if shards := sorted(folder.glob("data-*-of-*.arrow")):  # from `save_to_disk` of `datasets`
        return _open_mapped(shards, pa.ipc.open_stream, name, expected)
    parts = []
    for path in sorted(folder.rglob("*"), key=natural_order):
        steps = path.relative_to(folder).parts
        if not any(step.startswith((".", "_")) for step in steps) and _is_parquet(path):
            pairs = (step.split("=", 1) for step in steps[:-1] if "=" in step)
            parts.append((path, {unquote(key): unquote(value) for key, value in pairs}))
    return _open_parts(parts, name, expected) if parts else None


def _is_parquet(path: Path) -> bool:
    if re.fullmatch(rf"{SUFFIX}|\.txt", path.suffix) or not path.is_file():
        return False
    with path.open("rb") as stream:
        return path.suffix.lower() == ".parquet" or stream.read(4) == b"PAR1"


def natural_order(path: Path) -> str:
    """part-2 comes before part-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def _open_parts(
    parts: Sequence[tuple[Source, dict[str, str]]], source: str, expected: Expected
) -> Table:
    """Each part is a file, and the cells that its subfolders give to all its rows."""
    names: list[str] = []
    for path, keys in parts:
        stored = pq.read_schema(path).names
        found = stored + [key for key in keys if key not in stored]
        names = names or found
        if differing := sorted(set(names) ^ set(found)):
            raise InputError(
                f"The files in {source} have different columns: {path.name} differs in "
                f"{listed(differing)}. Give a folder that holds one table."
            )

    def chunks() -> Iterator[Chunk]:
        rows = 0
        for path, keys in parts:
            # Without a buffer size, Arrow holds a whole row group in memory.
            with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
                for batch in file.iter_batches(_batch_rows(file, len(names)), use_threads=False):
                    batch.validate(full=True)  # or damaged text would fail far from here
                    columns = {key: _repeated(value, len(batch)) for key, value in keys.items()}
                    columns |= dict(zip(batch.schema.names, batch.columns, strict=True))
                    lines = np.arange(rows, rows := rows + len(batch)) + 1
                    yield Chunk([plain(columns[name]) for name in names], lines)

    table = Table(list(names), chunks, Remarks(source))
    return as_declared(table, pq.read_schema(parts[0][0]), expected)


def _batch_rows(file: pq.ParquetFile, width: int) -> int:
    """Fewer rows where cells are large, as images and long texts are."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    row_bytes = max((g.total_byte_size // g.num_rows for g in groups if g.num_rows), default=0)
    if row_bytes < 64 * width:
        return rows_per_chunk(width)
    return max(1, min(rows_per_chunk(width), _BYTES_PER_CHUNK // max(row_bytes, 1)))


def _repeated(value: str, rows: int) -> pa.Array:
    cell = None if value == "__HIVE_DEFAULT_PARTITION__" else value
    return pa.repeat(pa.scalar(cell, pa.string()), rows)
