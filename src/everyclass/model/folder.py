"""A model's folder, which holds one whole model whatever fails or runs beside it.

The weights are named by their content, so a save can write them beside the old ones. Replacing
the manifest is then the one step that counts. Saves take turns by a lock. Loads need none, so a
folder may be read-only.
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

from everyclass import migrations
from everyclass.errors import InputError
from everyclass.io.files import check_output, locked, replacing_file, writing
from everyclass.migrations import FORMAT_VERSION, OLD_WEIGHTS
from everyclass.model.versions import is_project, model_in
from everyclass.report import page
from everyclass.settings import Location

PRODUCT, MANIFEST = "everyclass", "model.json"
CHECKPOINT, HISTORY = "everyclass-checkpoint.pt", "everyclass-history.jsonl"
MAX_MANIFEST_BYTES, MAX_WEIGHTS_BYTES = 2**30, 2**33
_SAVE_LOCK, _RUN_LOCK = ".everyclass-save.lock", ".everyclass-run.lock"
_SECONDS_TO_WAIT = 600
# Weights that no manifest may name any more, and the temporary files of a killed process.
_LEFTOVER = re.compile(
    r"weights-[0-9a-f]{16}\.safetensors"
    r"|\.\.?(model|weights|report|everyclass)[\w.-]*\.([0-9a-f]{8}|pending)\.\w+"
)
_MANIFEST_MARK, _WEIGHTS_MARK = b'"format": "everyclass"', b'"blend/weights"'


def claimed(path: Location) -> AbstractContextManager[None]:
    """Keeps other runs out of a folder from the start, when they have no work to lose yet."""
    check_output(Path(path) / MANIFEST, ())
    refusal = f"Another run is writing a model to {path}. Wait for it, or choose another folder."
    return locked(Path(path) / _RUN_LOCK, refusal, 0)


def check_destination(path: Location, overwrite: bool) -> None:
    if is_project(folder := Path(path)):
        raise InputError(f"{path} is a project, which keeps its own models. Choose another folder.")
    check_output(folder / MANIFEST, ())
    names = {entry.name for entry in folder.iterdir()} if folder.is_dir() else set()
    # What an interrupted fit or save left behind is no reason to refuse.
    if all(
        n in (CHECKPOINT, HISTORY, _SAVE_LOCK, _RUN_LOCK) or _LEFTOVER.fullmatch(n) for n in names
    ):
        return
    holds_model = _holds_model(folder)
    if not holds_model and MANIFEST in names:
        raise InputError(
            f"{path} holds a {MANIFEST} that is not from {PRODUCT}, and --overwrite replaces "
            "nothing else. Choose another folder, or move that file away."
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
        or _MANIFEST_MARK in _start(folder / MANIFEST)
        or any(_WEIGHTS_MARK in _start(file) for file in folder.glob("weights*.safetensors"))
        or (not manifest and page._FIT_MARK in _start(folder / page.FILE_NAME))
    )


def write_folder(
    path: Location,
    manifest: dict[str, Any],
    arrays: dict[str, np.ndarray],
    report: bytes,
    overwrite: bool = True,
) -> None:
    folder = Path(path)
    # safetensors would silently scramble an array that is not C-contiguous.
    weights = safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})
    stamp = {"format": PRODUCT, "format_version": FORMAT_VERSION, "weights_sha256": _sum(weights)}
    text = json.dumps(stamp | manifest | stamp, allow_nan=False, indent=1) + "\n"
    weights_file, manifest_file = folder / _weights_name(stamp), folder / MANIFEST
    check_output(manifest_file, ())
    refusal = f"Another program is still saving a model to {path}. End it, or save elsewhere."
    with locked(folder / _SAVE_LOCK, refusal, _SECONDS_TO_WAIT), writing(path):
        check_destination(path, overwrite)
        old_files = [manifest_file, *folder.glob("weights*.safetensors")]
        report_file = page.place_in(folder)
        try:
            with replacing_file(weights_file, sources=old_files) as temporary:
                temporary.write_bytes(weights)
            with replacing_file(report_file, sources=old_files) as new_report:
                new_report.write_bytes(report)
                with replacing_file(manifest_file) as new_manifest:
                    new_manifest.write_bytes(text.encode())
                    report_file.unlink(missing_ok=True)  # it must never outlive its model
        except BaseException:
            is_named = _sum(weights).encode() in _start(manifest_file)
            if not is_named and weights_file not in old_files:
                weights_file.unlink(missing_ok=True)
            raise
        _sweep(folder, weights_file)


def _sweep(folder: Path, weights_file: Path) -> None:
    for file in set(folder.iterdir()) - {weights_file}:
        is_old_weights = file.name == OLD_WEIGHTS and _WEIGHTS_MARK in _start(file)
        if is_old_weights or _LEFTOVER.fullmatch(file.name):
            with suppress(OSError):  # on Windows a load may have it open
                file.unlink()


def read_folder(path: Location) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The manifest and the arrays, in the format that they were written in."""
    folder = Path(model_in(path))
    folder = folder.parent if folder.name == MANIFEST and folder.is_file() else folder
    while True:
        before = _identity(folder / MANIFEST)
        try:
            return _read_once(folder, path)
        except InputError:
            if _identity(folder / MANIFEST) == before:  # or else a save has taken the weights away
                raise


def _identity(file: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        found = file.stat()
        return found.st_ino, found.st_mtime_ns
    return None


def _read_once(folder: Path, path: Location) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    manifest = _parsed(folder / MANIFEST)
    is_current = _is_ours(manifest) and manifest.get("format_version") == FORMAT_VERSION
    if not is_current and (files := migrations.interrupted_save(folder)):
        with suppress(InputError):
            pending = _checked(_parsed(files[0]), path)
            return pending, _arrays(files[1], pending, path)
    if not (folder / MANIFEST).exists():
        remedy = "Give the folder that `fit --out` wrote."
        if (folder / CHECKPOINT).exists():
            remedy = "Its fit has not finished: if it stopped, repeat its command with --resume."
        raise InputError(f"There is no model at {path}: it has no {MANIFEST}. {remedy}")
    manifest = _checked(manifest, path)
    return manifest, _arrays(folder / _weights_name(manifest), manifest, path)


def _checked(manifest: Any, path: Location) -> dict[str, Any]:
    if not _is_ours(manifest):
        raise damaged(path, f"{MANIFEST} is cut off, unreadable or not from {PRODUCT}")
    version = manifest.get("format_version")
    if type(version) is not int or version < 1:
        raise damaged(path, f"{MANIFEST} has no format version")
    check_version(version, f"The model at {path}")
    if not re.fullmatch(r"[0-9a-f]{64}", str(manifest.get("weights_sha256"))):
        raise damaged(path, f"{MANIFEST} does not name its weights")
    return manifest


def check_version(version: int, model: str) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{model} has the newer format version {version}; this {PRODUCT} reads "
            f"up to version {FORMAT_VERSION}. Upgrade {PRODUCT} to open it."
        )


def _weights_name(manifest: dict[str, Any]) -> str:
    if manifest["format_version"] < 3:
        return OLD_WEIGHTS
    return f"weights-{str(manifest['weights_sha256'])[:16]}.safetensors"


def _arrays(file: Path, manifest: dict[str, Any], path: Location) -> dict[str, np.ndarray]:
    try:
        weights = _read(file, MAX_WEIGHTS_BYTES)
    except OSError as error:
        raise damaged(path, f"{file.name} cannot be read ({error.strerror})") from error
    if _sum(weights) != manifest["weights_sha256"]:
        raise damaged(path, f"{file.name} is cut off, changed or from another model")
    try:
        return safetensors.numpy.load(weights)
    except (safetensors.SafetensorError, KeyError) as error:
        raise damaged(path, f"{file.name} is not a safetensors file") from error


def damaged(path: Location, cause: str) -> InputError:
    return InputError(
        f"The model at {path} is damaged: {cause}. Restore it from a copy, or fit it again."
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


def _sum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
