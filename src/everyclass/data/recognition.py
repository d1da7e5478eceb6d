"""Tells text, images and embeddings from other columns."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa

from everyclass.data.cells import as_text, is_opaque, matches, without_missing
from everyclass.data.image_cells import SUFFIX, find_file, image_in, starts_as_image
from everyclass.data.options import MAX_LEVELS
from everyclass.encoders.tfidf import UNSPACED

_TEXT_NAME = re.compile(
    r"(.*[\W_])?(text|sentence|review|comment|message|body|query|question|utterance|tweet)s?",
    re.IGNORECASE,
)
_UNSPACED_PHRASE = re.compile(f"[{UNSPACED}]")
_CELLS_TRIED = 64
_FEWEST_DIMENSIONS, _FEWEST_IF_UNIT_LENGTH = 128, 16


def is_wordy(texts: Collection[str]) -> bool:
    """Whether most have four words or more, or the like in a script without spaces."""
    return sum(map(_is_sentence, texts)) > len(texts) / 2


def _is_sentence(text: str) -> bool:
    start = text[:200]
    return start.count(" ") >= 3 or len(text) > 80 or len(_UNSPACED_PHRASE.findall(start)) >= 8


def is_text(name: str, sizes: Counter[str]) -> bool:
    """`sizes` counts the rows of each value. A few long values that recur are categories."""
    variety = len(sizes) / sizes.total()
    if _TEXT_NAME.fullmatch(name) and len(sizes) >= 2:
        return is_wordy(sizes) or (variety > 0.5 and are_words(sizes))
    varied = len(sizes) > MAX_LEVELS or variety > (0.5 if len(sizes) >= 10 else 0.9)
    return varied and len(sizes) >= 4 and is_wordy(sizes)


def are_words(texts: Collection[str]) -> bool:
    """As opposed to codes, such as k3f9z."""
    return sum(" " in text or text.isalpha() for text in texts) > len(texts) / 2


def are_image_names(text: pa.Array) -> bool:
    return bool(len(text)) and matches(text, f".*{SUFFIX}").mean() >= 0.8


def holds_images(cells: pa.Array, folder: Path) -> bool:
    """The bytes of images, or the names of image files of which some are there."""
    if not is_opaque(cells):
        cells = without_missing(as_text(cells))
    cells = cells.drop_null()
    step = max(1, len(cells) // _CELLS_TRIED)
    images = [image_in(cells[row].as_py()) for row in range(0, len(cells), step)]
    if any(isinstance(image, bytes) and starts_as_image(image) for image in images):
        return True
    paths = [image for image in images if isinstance(image, str)]
    return are_image_names(pa.array(paths, pa.string())) and any(
        find_file(path, folder) for path in paths
    )


def is_embedding(array: np.ndarray) -> bool:
    """Whether an array's columns are many, continuous and on one scale."""
    rows = array[:: max(1, len(array) // 2000)].astype(float)
    if rows.shape[1] < _FEWEST_IF_UNIT_LENGTH or not np.isfinite(rows).all():
        return False
    if (rows[rows != 0] % 1 == 0).mean() > 0.05:
        return False
    if np.allclose(np.linalg.norm(rows, axis=1), 1, atol=0.02):
        return True
    narrow, wide = np.quantile(rows.std(axis=0), [0.1, 0.9])
    return rows.shape[1] >= _FEWEST_DIMENSIONS and bool(wide < 10 * narrow)
