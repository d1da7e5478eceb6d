"""Where an encoder's files are: on the Hugging Face hub at one commit, or in a folder."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from everyclass.errors import InputError, choices_hint, first_sentence

TEXT, IMAGE, TFIDF = "text", "image", "tfidf"
DEFAULTS = {TEXT: "intfloat/e5-small-v2", IMAGE: "facebook/dinov2-small"}
# Image networks with no weights yet, and the side of the images that each was made for.
BUILT_IN = {"small": 32, "wrn-28-2": 32, "wrn-28-8": 32, "resnet-50": 224}
IMAGE_SETTINGS = "preprocessor_config.json"

_EXTRAS = {TEXT: ("text", "sentence_transformers"), IMAGE: ("images", "transformers")}
_WITHOUT_DOWNLOAD = {TEXT: ", or use --encoder tfidf, which needs no download", IMAGE: ""}
_OF_FOLDER = "sha256:"
_REVISION = re.compile(rf"[0-9a-f]{{40}}|{_OF_FOLDER}[0-9a-f]{{64}}")
# Settings, vocabularies and weights. No code is fetched.
_FILES = ["*.json", "*.txt", "*.model", "*.spm", "*.safetensors"]
_OLDER_WEIGHTS = "*pytorch_model*.bin"  # torch reads these as plain tensors


@dataclass(frozen=True)
class Source:
    """A hub name with its commit, or a folder's full path with a checksum of its files."""

    name: str
    revision: str

    def __post_init__(self) -> None:
        if not self.name or not _REVISION.fullmatch(self.revision):
            raise ValueError(f"the encoder {self.name!r} has no valid revision")

    def folder(self, kind: str) -> Path:
        """The very files that the model was fitted with, downloaded if need be."""
        if not self.revision.startswith(_OF_FOLDER):
            return _download(self.name, self.revision, kind)
        folder = Path(self.name)
        if not folder.is_dir() or _checksum(folder) != self.revision:
            raise InputError(
                f"The model's encoder, the folder {self.name}, "
                f"{'has changed since the fit' if folder.is_dir() else 'is not there'}. "
                "Put it back as it was, or fit the model again."
            )
        return folder


def find(name: str, kind: str) -> tuple[Source, Path]:
    """Pin what `--encoder` names to its present revision."""
    path = Path(name).expanduser()
    if name and path.is_dir():
        return Source(str(path.resolve()), _checksum(path)), path
    if not is_hub_name(name):
        raise InputError(
            f"--encoder {name} is neither a folder nor a name on the Hugging Face hub. "
            f"Give the encoder's folder, or a name such as {DEFAULTS[kind]}."
        )
    if kind == IMAGE and "/" not in name and get_close_matches(name.lower(), BUILT_IN, cutoff=0.75):
        raise InputError(f"There is no network {name!r}. {choices_hint(name.lower(), BUILT_IN)}")
    folder = _download(name, None, kind)
    return Source(name, folder.name), folder


def is_hub_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name)) and not Path(name).is_file()


def kind_of(folder: Path) -> str:
    return IMAGE if (folder / IMAGE_SETTINGS).is_file() else TEXT


def require_extra(kind: str, module: str | None = None) -> None:
    extra, needed = _EXTRAS[kind]
    if find_spec(module or needed) is None:
        raise InputError(
            f"Reading {extra} needs {module or needed}, which is not installed. "
            f"Install everyclass with its extra {extra!r}, as in pip install '.[{extra}]'"
            f"{', or fit with --encoder tfidf, which needs no extra' if kind == TEXT else ''}."
        )


@contextmanager
def running(name: str, kind: str) -> Iterator[None]:
    """A stranger's files can fail in any way; each becomes the product's own error."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = first_sentence(error)
        if "trust_remote_code" in str(error):
            cause = "it needs code of its own, which is never run"
        raise InputError(
            f"Cannot run {name} as an encoder of {_EXTRAS[kind][0]}: {cause}. Check that its "
            f"files are whole, or give --encoder another, such as {DEFAULTS[kind]}."
        ) from error


def snapshot(name: str, revision: str | None = None) -> Path:
    """A hub model's files, in a folder named after their commit. Raises the hub's own errors."""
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
    modules = [folder, *folder.glob("[0-9]_Dense")]
    has_weights = all(any(module.glob("*.safetensors")) for module in modules)
    return folder if has_weights else fetch([*_FILES, _OLDER_WEIGHTS])


def _download(name: str, revision: str | None, kind: str) -> Path:
    require_extra(kind)
    try:
        return snapshot(name, revision)
    except Exception as error:  # the hub's errors share no base class with those of its client
        remedy = "Check the network, or copy the encoder into the Hugging Face cache"
        if revision is None:
            remedy = "Check the name and the network, give --encoder a folder that holds it"
            remedy += _WITHOUT_DOWNLOAD[kind]
        raise InputError(
            f"Cannot download the encoder {name}: {first_sentence(error)}. {remedy}."
        ) from error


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
