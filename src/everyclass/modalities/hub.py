"""Where an encoder's files are: on the Hugging Face hub at one commit, or in a folder."""

from __future__ import annotations

import hashlib
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from everyclass.errors import InputError, first_sentence
from everyclass.placement import is_short_of_memory

log = logging.getLogger("everyclass")
_OF_FOLDER = "sha256:"
_REVISION = re.compile(rf"[0-9a-f]{{40}}|{_OF_FOLDER}[0-9a-f]{{64}}")
# Settings, vocabularies and weights. No code is fetched.
_FILES = ["*.json", "*.txt", "*.model", "*.spm", "*.safetensors"]
_OLDER_WEIGHTS = "*pytorch_model*.bin"  # torch reads these as plain tensors
_FIRST_FILES = ("config.json", "modules.json")  # every model has one of them
_SECONDS_TO_ANSWER = 2


@dataclass(frozen=True)
class Pin:
    """A hub name with its commit, or a folder's full path with a checksum of its files."""

    name: str
    revision: str

    def __post_init__(self) -> None:
        if not self.name or not _REVISION.fullmatch(self.revision):
            raise ValueError(f"the encoder {self.name!r} has no valid revision")

    def own_folder(self) -> Path | None:
        """The very files that the model was fitted with, unless they are on the hub."""
        if not self.revision.startswith(_OF_FOLDER):
            return None
        folder = Path(self.name)
        if not folder.is_dir() or _checksum(folder) != self.revision:
            raise InputError(
                f"The model's encoder, the folder {self.name}, "
                f"{'has changed since the fit' if folder.is_dir() else 'is not there'}. "
                "Put it back as it was, or fit the model again."
            )
        return folder


def pin_folder(folder: Path) -> Pin:
    return Pin(str(folder.resolve()), _checksum(folder))


def is_hub_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name)) and not Path(name).is_file()


def require_extra(extra: str, module: str, otherwise: str = "") -> None:
    if find_spec(module) is None:
        raise InputError(
            f"Reading {extra} needs {module}, which is not installed. Install everyclass with its "
            f"extra {extra!r}, as in pip install '.[{extra}]'{otherwise}."
        )


@contextmanager
def running(what: str, remedy: str) -> Iterator[None]:
    """A stranger's files can fail in any way; each becomes the product's own error."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = first_sentence(error)
        if "trust_remote_code" in str(error):
            cause = "it needs code of its own, which is never run"
        if is_short_of_memory(error):
            raise InputError(
                f"Cannot run {what}: there is too little memory. Free some, give --device cpu "
                f"if it ran on a GPU, {remedy}."
            ) from error
        raise InputError(
            f"Cannot run {what}: {cause}. Check that its files are whole, {remedy}."
        ) from error


def snapshot(role: str, name: str, revision: str | None, remedy: str) -> Path:
    """A hub model's files, in a folder named after their commit. `role` is what it serves as."""
    from huggingface_hub.errors import GatedRepoError

    try:
        return _at_hand(name, revision) or _downloaded(name, revision)
    except Exception as error:  # the hub's errors share no base class with those of its client
        cause = first_sentence(error)
        if any(isinstance(one, GatedRepoError) for one in (error, error.__cause__)):
            cause, remedy = (
                "it is gated",
                f"Ask for access at https://huggingface.co/{name}, then sign in with "
                "`hf auth login` or set HF_TOKEN",
            )
        raise InputError(f"Cannot download the {role} {name}: {cause}. {remedy}.") from error


def _at_hand(name: str, revision: str | None) -> Path | None:
    """The copy in the hub's cache, so that a network that is down is not waited for."""
    from huggingface_hub import constants, get_cached_repo_tree, model_info, try_to_load_from_cache

    found = (try_to_load_from_cache(name, file, revision=revision) for file in _FIRST_FILES)
    folder = next((Path(path).parent for path in found if isinstance(path, str)), None)
    if folder is None or not _has_weights(folder, "*.safetensors", _OLDER_WEIGHTS):
        return None
    with suppress(Exception):  # there is no list of its files
        listed = (file.path for file in get_cached_repo_tree(name, revision=folder.name))
        wanted = (path for path in listed if any(fnmatch(path, one) for one in _FILES))
        if all((folder / path).exists() for path in wanted):
            return folder
    # Another program fetched it, and perhaps not all of it. The hub is asked, but briefly.
    try:
        model_info(name, revision=revision, timeout=_SECONDS_TO_ANSWER)
    except Exception:
        if not constants.HF_HUB_OFFLINE:
            log.info(f"The hub does not answer, so {name} is used as it was downloaded before.")
        return folder
    return None


def _has_weights(folder: Path, *patterns: str) -> bool:
    modules = [folder, *folder.glob("[0-9]_Dense")]
    return all(any(any(module.glob(one)) for one in patterns) for module in modules)


def _downloaded(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class LateBar(tqdm):
        """Stays unseen when every file is there already."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"delay": 2.0})

    def fetch(files: list[str]) -> Path:
        found = snapshot_download(name, revision=revision, allow_patterns=files, tqdm_class=LateBar)
        return Path(found)

    folder = fetch(_FILES)
    return folder if _has_weights(folder, "*.safetensors") else fetch([*_FILES, _OLDER_WEIGHTS])


def _checksum(folder: Path) -> str:
    whole = hashlib.sha256()
    patterns = [depth + name for depth in ("", "[0-9]*/") for name in (*_FILES, _OLDER_WEIGHTS)]
    try:
        for path in sorted({p for pattern in patterns for p in folder.glob(pattern)}):
            if path.is_file() and not path.name.startswith("."):
                with path.open("rb") as stream:
                    whole.update(path.relative_to(folder).as_posix().encode(errors="replace"))
                    whole.update(hashlib.file_digest(stream, "sha256").digest())
    except OSError as error:
        raise InputError(f"Cannot read the encoder in {folder}: {error}. Check it.") from error
    return _OF_FOLDER + whole.hexdigest()
