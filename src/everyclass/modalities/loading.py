"""The one way from a stranger's files into transformers. It fetches nothing and runs no code.

Refusing remote code is not enough for that: a configuration can name an attention or a quantiser
on the hub, and transformers fetches compiled kernels by default.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

_LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
_PLAIN_TORCH: dict[str, Any] = {
    "dtype": torch.float32,
    "attn_implementation": None,
    "experts_implementation": None,
    "use_kernels": False,
    "allow_all_kernels": False,
    "weights_only": True,
}
# A network would compute something else without these, so a folder that has one is refused.
_REFUSED = re.compile(r"(kernel|quantization|fusion)_config|gguf_file|tokenizer_name_or_path")
# These can name code to fetch, or files of the machine that trained the model.
_DROPPED = re.compile(
    r"_.*|.*_implementation|auto_map|use_kernels|.*name_or_path|transformers_weights|"
    + _REFUSED.pattern
)


def config_in(folder: Path) -> Any:
    _vet(folder)
    with _quietly():
        return config_from(settings_of(transformers.AutoConfig.from_pretrained(folder, **_LOCAL)))


def config_from(settings: dict[str, Any]) -> Any:
    with _quietly():
        return transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(_harmless(settings))


def settings_of(config: Any) -> dict[str, Any]:
    """In full, so that a later change of a default changes nothing."""
    return _harmless(json.loads(config.to_json_string(use_diff=False)))


def network(
    kind: Any, config: Any, folder: Path | None, weights: dict[str, torch.Tensor] | None = None
) -> tuple[Any, set[str]]:
    """A model of the class `kind`, and the names of the weights that it was not given.

    Stored `weights` go this way too, since transformers knows the names that they used to have.
    """
    given = {"config": config, "state_dict": weights, "output_loading_info": True}
    with _quietly():
        model, loaded = kind.from_pretrained(folder, **given, **_LOCAL, **_PLAIN_TORCH)
    return model, set(loaded["missing_keys"])


def tokenizer_in(folder: Path) -> Any:
    with _quietly():
        return transformers.AutoTokenizer.from_pretrained(folder, **_LOCAL)


def image_processor_in(folder: Path, **changes: Any) -> Any:
    with _quietly():  # torchvision's scales a little differently, and may not be there
        return transformers.AutoImageProcessor.from_pretrained(
            folder, backend="pil", **_LOCAL, **changes
        )


def sentence_encoder(folder: Path) -> Any:
    from sentence_transformers import SentenceTransformer

    _vet(folder)
    with _quietly():
        return SentenceTransformer(str(folder), device="cpu", model_kwargs=_PLAIN_TORCH, **_LOCAL)


def _vet(folder: Path) -> None:
    def refuse(settings: dict[str, Any]) -> dict[str, Any]:
        if names := [name for name in settings if settings[name] and _REFUSED.fullmatch(name)]:
            raise ValueError(f"its setting {names[0]} can bring in other code, which is never run")
        return settings

    places = [folder]
    if (modules := folder / "modules.json").is_file():  # the parts of a sentence encoder
        places += [folder / module["path"] for module in json.loads(modules.read_bytes())]
    for place in places:
        # A part may have parts of its own, as a router does. A trainer's checkpoints are none.
        for path in (place.glob if place == folder else place.rglob)("*config.json"):
            if path.name == "adapter_config.json":
                raise ValueError("it is an adapter, which has to be merged into its model first")
            if not path.name.startswith("."):
                json.loads(path.read_bytes(), object_hook=refuse)


def _harmless(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _harmless(value) if isinstance(value, dict) else value
        for name, value in settings.items()
        if not _DROPPED.fullmatch(name)
    }


@contextmanager
def _quietly() -> Iterator[None]:
    """Without transformers' progress bar, and its table of the weights that go unused."""
    logging = transformers.utils.logging
    had_bar, verbosity = logging.is_progress_bar_enabled(), logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        with torch.random.fork_rng(devices=[]):  # unused layers draw random weights
            yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bar:
            logging.enable_progress_bar()
