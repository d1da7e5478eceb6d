"""What calamine hides in an .xlsx sheet or would choke on, found in the sheet's XML.

It reads an error such as #N/A as an empty cell, and it fills in every cell up to the furthest.
"""

from __future__ import annotations

import io
import re
import zipfile
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO
from xml.etree import ElementTree

import numpy as np

from everyclass.errors import InputError

# Some cells are strays if they are few, and so many empty rows or columns part them from the rest.
_MOST_STRAYS, _ROW_GAP, _COLUMN_GAP = 20, 5_000, 100
MAX_EMPTY_CELLS = 100_000_000
_CELL = rb'<(?:\w+:)?c (?=[^>]*?\br="([A-Z]{1,3})(\d{1,9})")'
_FILLED = re.compile(
    _CELL + rb"[^>]*(?<!/)>(?!</)[^<]*(?:<(?!/?(?:\w+:)?c[ >])[^<]*)*</(?:\w+:)?c>"
)
_ERROR = re.compile(_CELL + rb'[^>]*?\bt="e"[^>]*(?<!/)>(?:[^<]*<[^<>]*>){0,3}?(#[^<]*)<')
_LAST_ROW = re.compile(rb' r="[A-Z]*(\d{1,9})"')


@dataclass(frozen=True)
class Oddities:
    errors: list[tuple[int, int, str]]  # the row from 1, the column from 0, and the error
    strays: list[str]  # such as XFD3


def without_strays(path: Path, name: str) -> tuple[IO[bytes], dict[str, Oddities]]:
    """The workbook's content, and by sheet what was found. Other formats come as they are."""
    content = io.BytesIO(path.read_bytes())
    try:
        with zipfile.ZipFile(content) as archive:
            return _cleaned(archive, content, name)
    except (zipfile.BadZipFile, RuntimeError):  # no zip, or packed in a way that Python lacks
        return content, {}


def _cleaned(
    archive: zipfile.ZipFile, content: IO[bytes], name: str
) -> tuple[IO[bytes], dict[str, Oddities]]:
    found, cleaned = {}, {}
    for sheet, member in _sheet_members(archive).items():
        xml = archive.read(member)
        strays = _strays(xml, f"The sheet {sheet!r} of {name}")
        for stray in reversed(strays):
            cleaned[member] = xml = xml[: stray.start()] + xml[stray.end() :]
        errors = _ERROR.findall(xml) if b't="e"' in xml else []
        found[sheet] = Oddities(
            [(int(row), _column(at), text.decode(errors="replace")) for at, row, text in errors],
            [(stray[1] + stray[2]).decode() for stray in strays],
        )
    if cleaned:
        with zipfile.ZipFile(content := io.BytesIO(), "w") as copy:
            for member in dict.fromkeys(archive.namelist()):
                copy.writestr(member, cleaned.get(member) or archive.read(member))
    return content, found


def _sheet_members(archive: zipfile.ZipFile) -> dict[str, str]:
    try:
        book, links = (
            ElementTree.fromstring(archive.read(f"xl/{member}"))
            for member in ("workbook.xml", "_rels/workbook.xml.rels")
        )
    except (
        LookupError,
        ValueError,
        ElementTree.ParseError,
    ):  # another format, or calamine's to refuse
        return {}
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    members = {
        sheet.get("name", ""): str(PurePosixPath("/xl", targets.get(value, "")))[1:]
        for sheet in book.iterfind("{*}sheets/{*}sheet")
        for key, value in sheet.items()
        if key.endswith("}id")
    }
    return {sheet: member for sheet, member in members.items() if member in archive.namelist()}


def _column(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(letters[::-1])) - 1


def _strays(xml: bytes, place: str) -> list[re.Match[bytes]]:
    last = _LAST_ROW.match(xml, max(xml.rfind(b' r="'), 0))
    has_gaps = last and int(last[1]) > xml.count(b"row ") + _ROW_GAP
    past_z = len(list(islice(re.finditer(rb' r="[A-Z]{2}', xml), _MOST_STRAYS + 1)))
    is_wide = past_z > _MOST_STRAYS and not re.search(rb' r="[A-Z]{3}', xml)
    if not has_gaps and (is_wide or not past_z):
        return []  # the usual case, told without a look at each cell
    spots = [(int(c[2]), _column(c[1]), c.start()) for c in _FILLED.finditer(xml)]
    rows, columns, starts = np.array(spots, dtype=np.int64).reshape(-1, 3).T
    is_stray = _is_far(rows, _ROW_GAP) | _is_far(columns, _COLUMN_GAP)
    height, width = rows[~is_stray].max(initial=0), columns[~is_stray].max(initial=0) + 1
    if height * width - len(spots) > MAX_EMPTY_CELLS:
        raise InputError(
            f"{place} spreads {len(spots):,} cells over {height:,} rows and {width:,} columns, and "
            f"the limit is {MAX_EMPTY_CELLS:,} empty cells. Delete those far from the table."
        )
    return [cell for start in starts[is_stray] if (cell := _FILLED.match(xml, start))]


def _is_far(places: np.ndarray, gap: int) -> np.ndarray:
    last = np.sort(places)[-min(_MOST_STRAYS, len(places) // 2) - 1 :]
    edges = last[1:][np.diff(last) > gap]
    return places >= edges[0] if len(edges) else np.zeros(len(places), dtype=bool)
