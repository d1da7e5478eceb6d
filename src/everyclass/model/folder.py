"""A model's two files, written so that a failure at any point leaves one whole model."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from everyclass.errors import InputError
from everyclass.io.files import check_output, replacing_file
from everyclass.settings import Location

MANIFEST, WEIGHTS = "model.json", "weights.safetensors"
CHECKPOINT, HISTORY = "everyclass-checkpoint.pt", "everyclass-history.jsonl"
# The new manifest waits here while the weights are swapped. Whichever of the two manifests names
# the weights' checksum is the model, so that one rename switches both files.
_PENDING = ".model.pending.json"
PRODUCT, FORMAT_VERSION = "everyclass", 2
MAX_MANIFEST_BYTES, MAX_WEIGHTS_BYTES = 2**30, 2**33


def check_destination(path: Location, overwrite: bool) -> None:
    folder = Path(path)
    check_output(folder / MANIFEST, ())
    # What an interrupted fit or save left behind is no reason to refuse.
    ours = (CHECKPOINT, HISTORY, ".everyclass-", ".model.", "..model.", ".weights.", ".report.")
    if not folder.is_dir() or all(entry.name.startswith(ours) for entry in folder.iterdir()):
        return
    holds_model = _is_ours(_parsed(folder / MANIFEST) or _parsed(folder / _PENDING))
    if not holds_model and ((folder / MANIFEST).exists() or (folder / WEIGHTS).exists()):
        raise InputError(
            f"{path} holds a {MANIFEST} or {WEIGHTS} that is not a readable {PRODUCT} model, and "
            "--overwrite replaces nothing else. Choose another folder, or move those files away."
        )
    if not overwrite:
        content = "already holds a model" if holds_model else "exists and is not empty"
        raise InputError(
            f"{path} {content}. Choose another folder, or add --overwrite to write the model "
            "there; other files are kept."
        )


def write_folder(path: Location, manifest: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    folder = Path(path)
    # safetensors would silently scramble an array that is not C-contiguous.
    weights = safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})
    stamp = {"format": PRODUCT, "format_version": FORMAT_VERSION, "weights_sha256": _sum(weights)}
    text = json.dumps(stamp | manifest, indent=1, allow_nan=False)
    _settle(folder)
    try:
        with replacing_file(folder / _PENDING) as temporary:
            temporary.write_text(text + "\n", encoding="utf-8")
        with replacing_file(folder / WEIGHTS) as temporary:
            temporary.write_bytes(weights)
    finally:
        _settle(folder)


def _settle(folder: Path) -> None:
    """Finish a swap whose weights are in place, and drop one whose weights are not."""
    with suppress(OSError):
        if (pending := _parsed(folder / _PENDING)) is None:
            return
        if (folder / WEIGHTS).exists() and _names(pending, _sum((folder / WEIGHTS).read_bytes())):
            (folder / _PENDING).replace(folder / MANIFEST)
        else:
            (folder / _PENDING).unlink()


def read_folder(path: Location) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    folder = Path(path)
    folder = folder.parent if folder.name == MANIFEST and folder.is_file() else folder
    if not (folder / MANIFEST).exists() and not (folder / _PENDING).exists():
        raise InputError(
            f"There is no model at {path}: it has no {MANIFEST}. "
            "Give the folder that `everyclass fit --out` wrote."
        )
    manifests = [_parsed(folder / name) for name in (MANIFEST, _PENDING)]
    manifests = [manifest for manifest in manifests if _is_ours(manifest)]
    if not manifests:
        raise damaged(path, f"{MANIFEST} is cut off, unreadable or not from {PRODUCT}")
    _check_version(path, manifests[0].get("format_version"))
    try:
        weights = _read(folder / WEIGHTS, MAX_WEIGHTS_BYTES)
    except OSError as error:
        raise damaged(path, f"{WEIGHTS} cannot be read ({error.strerror})") from error
    checksum = _sum(weights)
    for manifest in manifests:
        if _names(manifest, checksum):
            try:
                return manifest, safetensors.numpy.load(weights)
            except (safetensors.SafetensorError, KeyError) as error:
                raise damaged(path, f"{WEIGHTS} is not a safetensors file") from error
    raise damaged(path, f"{WEIGHTS} is cut off, changed or from another model")


def damaged(path: Location, cause: str) -> InputError:
    return InputError(
        f"The model at {path} is damaged: {cause}. Restore it from a copy, or fit it again."
    )


def _check_version(path: Location, version: Any) -> None:
    if type(version) is not int or version < 1:
        raise damaged(path, f"{MANIFEST} has no format version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"The model at {path} has the newer format version {version}; this {PRODUCT} reads "
            f"up to version {FORMAT_VERSION}. Upgrade {PRODUCT} to open it."
        )


def _read(file: Path, most: int) -> bytes:
    if file.exists() and not file.is_file():
        raise OSError(0, "it is not a regular file")
    if file.stat().st_size > most:
        raise OSError(0, f"it is larger than the limit of {most >> 30} GiB")
    return file.read_bytes()


def _parsed(file: Path) -> Any:
    try:
        return json.loads(_read(file, MAX_MANIFEST_BYTES))
    except (OSError, ValueError, RecursionError):
        return None


def _is_ours(manifest: Any) -> bool:
    return isinstance(manifest, dict) and manifest.get("format") == PRODUCT


def _names(manifest: Any, checksum: str) -> bool:
    return _is_ours(manifest) and manifest.get("weights_sha256") == checksum


def _sum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
