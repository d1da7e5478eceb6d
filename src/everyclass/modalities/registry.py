"""The modalities that there are."""

from pathlib import Path
from typing import Any

from everyclass.modalities.base import Modality
from everyclass.modalities.image import IMAGE
from everyclass.modalities.text import TEXT

# Any folder passes for an encoder of text, so text is first here and is asked last.
MODALITIES: dict[str, Modality] = {one.name: one for one in (TEXT, IMAGE)}


def modality_of(column: Any) -> Modality | None:
    return getattr(column, "modality", None)


def served_by(folder: Path) -> Modality:
    return next(one for one in reversed(MODALITIES.values()) if one.is_encoder(folder))
