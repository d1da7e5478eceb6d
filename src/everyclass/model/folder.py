"""A model's folder, which holds one whole model and its report whatever fails or runs beside it.

A save first writes its three files under pending names. Renaming the report is the one step that
makes it count: from then on a load takes the pending files for as long as they are there. Saves
take turns by a lock. Loads need none, so a folder may be read-only.
"""

from __future__ import annotations

import hashlib
import json
import re
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from everyclass.errors import InputError
from everyclass.io.files import check_output, locked, rename, replacing_file, writing
from everyclass.report import page
from everyclass.settings import Location

MANIFEST, WEIGHTS = "model.json", "weights.safetensors"
CHECKPOINT, HISTORY = "everyclass-checkpoint.pt", "everyclass-history.jsonl"
_PENDING, _PENDING_WEIGHTS = ".model.pending.json", ".weights.pending.safetensors"
_PENDING_REPORT = ".report.pending.html"
_SAVE_LOCK, _RUN_LOCK = ".everyclass-save.lock", ".everyclass-run.lock"
_SECONDS_TO_WAIT = 600
# What `replacing_file` leaves of these files when its process is killed.
_LITTER = re.compile(r"\.\.?(model|weights|report|everyclass)[\w.-]*\.[0-9a-f]{8}\.\w+")
PRODUCT, FORMAT_VERSION = "everyclass", 2
MAX_MANIFEST_BYTES, MAX_WEIGHTS_BYTES = 2**30, 2**33
_OUTLINE = "outline_sha256"
_MARKS = {MANIFEST: b'"format": "everyclass"', WEIGHTS: b'"blend/weights"'}


def claimed(path: Location) -> AbstractContextManager[None]:
    """Keeps other runs out of a folder from the start, when they have no work to lose yet."""
    check_output(Path(path) / MANIFEST, ())
    refusal = f"Another run is writing a model to {path}. Wait for it, or choose another folder."
    return locked(Path(path) / _RUN_LOCK, refusal, 0)


def check_destination(path: Location, overwrite: bool) -> None:
    folder = Path(path)
    check_output(folder / MANIFEST, ())
    names = {entry.name for entry in folder.iterdir()} if folder.is_dir() else set()
    # What an interrupted fit or save left behind is no reason to refuse.
    ours = (CHECKPOINT, HISTORY, ".everyclass-", ".model.", ".weights.", ".report.")
    if all(name.startswith(ours) or _LITTER.fullmatch(name) for name in names):
        return
    holds_model = _holds_model(folder)
    if not holds_model and names & {MANIFEST, WEIGHTS}:
        raise InputError(
            f"{path} holds a {MANIFEST} or {WEIGHTS} that is not from {PRODUCT}, and "
            "--overwrite replaces nothing else. Choose another folder, or move those files away."
        )
    if not overwrite:
        content = "already holds a model" if holds_model else "exists and is not empty"
        raise InputError(
            f"{path} {content}. Choose another folder, or add --overwrite to write the model "
            "there; other files are kept."
        )


def _holds_model(folder: Path) -> bool:
    """Whether a model was saved here, however damaged it is now."""
    manifest = _parsed(folder / MANIFEST)
    return (
        _is_ours(manifest)
        or _is_ours(_parsed(folder / _PENDING))
        or any(mark in _start(folder / name) for name, mark in _MARKS.items())
        or (not manifest and page._FIT_MARK in _start(folder / page.FILE_NAME))
    )


def write_folder(
    path: Location,
    manifest: dict[str, Any],
    arrays: dict[str, np.ndarray],
    report: bytes | None = None,
    overwrite: bool = True,
) -> None:
    folder = Path(path)
    # safetensors would silently scramble an array that is not C-contiguous.
    weights = safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})
    stamp = {"format": PRODUCT, "format_version": FORMAT_VERSION, "weights_sha256": _sum(weights)}
    stored = json.loads(json.dumps(stamp | manifest, allow_nan=False))
    text = json.dumps(stored | {_OUTLINE: _outline_sum(stored)}, indent=1) + "\n"
    contents = {_PENDING_REPORT: report, _PENDING_WEIGHTS: weights, _PENDING: text.encode()}
    check_output(folder / MANIFEST, ())
    refusal = f"Another program is still saving a model to {path}. End it, or save elsewhere."
    with locked(folder / _SAVE_LOCK, refusal, _SECONDS_TO_WAIT), writing(path):
        check_destination(path, overwrite)
        _settle(folder)
        for entry in folder.iterdir():
            if _LITTER.fullmatch(entry.name):
                entry.unlink(missing_ok=True)
        try:
            for name, content in contents.items():
                if content is not None:
                    with replacing_file(folder / name) as temporary:
                        temporary.write_bytes(content)
            if report is not None:
                rename(folder / _PENDING_REPORT, page.place_in(folder))
        finally:
            with suppress(OSError):  # loads cope, and the next save tries again
                _settle(folder)


def _settle(folder: Path) -> None:
    """Finish a save that counts, and drop one that does not."""
    pending, weights = _pending(folder), _weights_for(folder, _PENDING)
    if pending and weights.is_file() and _names(pending, _sum(weights.read_bytes())):
        if weights.name != WEIGHTS:
            rename(weights, folder / WEIGHTS)
        rename(folder / _PENDING, folder / MANIFEST)
    for name in (_PENDING, _PENDING_WEIGHTS, _PENDING_REPORT):  # the report's going would commit
        (folder / name).unlink(missing_ok=True)


def _pending(folder: Path) -> Any:
    return None if (folder / _PENDING_REPORT).exists() else _parsed(folder / _PENDING)


def _weights_for(folder: Path, manifest: str) -> Path:
    is_pending = manifest == _PENDING and (folder / _PENDING_WEIGHTS).exists()
    return folder / (_PENDING_WEIGHTS if is_pending else WEIGHTS)


def read_folder(path: Location) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Starts again if a save has moved any file meanwhile."""
    folder = Path(path)
    folder = folder.parent if folder.name == MANIFEST and folder.is_file() else folder
    while True:
        before = _state(folder)
        try:
            return _read_once(folder, path)
        except InputError:
            if _state(folder) == before:
                raise


def _state(folder: Path) -> dict[str, tuple[int, int]]:
    state = {}
    for name in (_PENDING_REPORT, _PENDING_WEIGHTS, _PENDING, WEIGHTS, MANIFEST):
        with suppress(OSError):
            found = (folder / name).stat()
            state[name] = found.st_ino, found.st_mtime_ns
    return state


def _read_once(folder: Path, path: Location) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    found = {_PENDING: _pending(folder), MANIFEST: _parsed(folder / MANIFEST)}
    manifests = {name: manifest for name, manifest in found.items() if _is_ours(manifest)}
    if not manifests and not (folder / MANIFEST).exists():
        raise InputError(
            f"There is no model at {path}: it has no {MANIFEST}. "
            "Give the folder that `everyclass fit --out` wrote."
        )
    if not manifests:
        raise damaged(path, f"{MANIFEST} is cut off, unreadable or not from {PRODUCT}")
    for name, manifest in manifests.items():
        _check_version(path, manifest.get("format_version"))
        try:
            weights = _read(_weights_for(folder, name), MAX_WEIGHTS_BYTES)
        except OSError as error:
            raise damaged(path, f"{WEIGHTS} cannot be read ({error.strerror})") from error
        if _names(manifest, _sum(weights)):
            _check_outline(path, manifest)
            try:
                return manifest, safetensors.numpy.load(weights)
            except (safetensors.SafetensorError, KeyError) as error:
                raise damaged(path, f"{WEIGHTS} is not a safetensors file") from error
    raise damaged(path, f"{WEIGHTS} is cut off, changed or from another model")


def _check_outline(path: Location, manifest: dict[str, Any]) -> None:
    """A value may be edited. One that is gone or of another type would fail far from here."""
    if manifest["format_version"] > 1 and _OUTLINE in manifest:
        with suppress(RecursionError):
            if manifest[_OUTLINE] == _outline_sum(manifest):
                return
        raise damaged(path, f"a value in {MANIFEST} was removed, added or changed in type")


def _outline_sum(manifest: dict[str, Any]) -> str:
    def outline(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: outline(inner) for key, inner in value.items()}
        if isinstance(value, list):
            is_numbers = set(map(type, value)) <= {int, float}
            return f"{len(value)} numbers" if is_numbers else list(map(outline, value))
        return "float" if type(value) is int else type(value).__name__

    outlined = outline({key: value for key, value in manifest.items() if key != _OUTLINE})
    return _sum(json.dumps(outlined, sort_keys=True).encode())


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


def _start(file: Path) -> bytes:
    if file.is_file():
        with suppress(OSError), file.open("rb") as stream:
            return stream.read(1 << 20)
    return b""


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
