"""The two translators of a round trip: found at once, and loaded only when they are needed."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from everyclass.encoders.source import TEXT, Source, find, is_hub_name, snapshot
from everyclass.errors import InputError, first_sentence

if TYPE_CHECKING:
    from everyclass.nn.translator import Translator

MARIAN = "Helsinki-NLP/opus-mt-en-fr,Helsinki-NLP/opus-mt-fr-en"
OTHER_WAYS = (
    "name another with --translator, or fit with --augment noise, which needs no model, "
    "or with --paraphrases COLUMN, a column of ready-made ones"
)
_FORMS = f"Give two names or folders, as in {MARIAN}, or one T5 model, such as google/flan-t5-base."
_CHARACTERS_ON_CPU, _CHARACTERS_ELSEWHERE = 16_000, 64_000
_MOST_SENTENCES_PER_BATCH = 512  # each holds scores for a whole vocabulary


class RoundTrip:
    """`translator` is "OUT,BACK", or one T5 model for both ways."""

    def __init__(self, translator: str | None) -> None:
        self.name = MARIAN if translator is None else translator
        is_folder = Path(self.name).expanduser().is_dir()
        names = [self.name] if is_folder else [name.strip() for name in self.name.split(",")]
        if len(names) > 2 or not all(names):
            raise InputError(f"--translator {self.name!r} names no round trip. {_FORMS}")
        _require("transformers", "sentencepiece")
        found = [_find(name) for name in names]
        (self.out, self._out_folder), (self.back, self._back_folder) = found[0], found[-1]
        if len(names) == 1 and not self._is_t5():
            raise InputError(f"--translator {self.name} does not translate both ways. {_FORMS}")

    def paraphrases(self, sentences: dict[bytes, str]) -> Iterator[dict[bytes, str]]:
        """Batch by batch. A sentence's key seeds its sampling; one that fails comes back empty."""
        with self._running():
            out, back = self._translators
            room = _CHARACTERS_ON_CPU if out.device.type == "cpu" else _CHARACTERS_ELSEWHERE
            waiting = sorted(sentences, key=lambda key: -len(sentences[key]))
            while waiting:
                size = min(room // len(sentences[waiting[0]]), _MOST_SENTENCES_PER_BATCH)
                keys, waiting = waiting[:size], waiting[size:]
                rngs = [np.random.default_rng(int.from_bytes(key)) for key in keys]
                abroad = out.translate([sentences[key] for key in keys], "English to French", rngs)
                yield dict(
                    zip(keys, back.translate(abroad, "French to English", rngs), strict=True)
                )

    @cached_property
    def _translators(self) -> tuple[Translator, Translator]:
        from everyclass.nn.translator import Translator

        out = Translator(self._out_folder)
        return out, out if self.back == self.out else Translator(self._back_folder)

    def _is_t5(self) -> bool:
        with self._running():
            config = json.loads((self._out_folder / "config.json").read_bytes())
            return config.get("model_type", "").endswith("t5")

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a stranger's files can fail in any way
            cause = first_sentence(error)
            if "trust_remote_code" in str(error):
                cause = "it needs code of its own, which is never run"
            raise InputError(
                f"Cannot run the translator {self.name}: {cause}. "
                f"Check that its files are whole, {OTHER_WAYS}."
            ) from error


def _require(*modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(
            f"Back-translation needs {missing[0]}, which is not installed. Install everyclass with "
            "its extra 'text', as in pip install '.[text]'."
        )


def _find(name: str) -> tuple[Source, Path]:
    if Path(name).expanduser().is_dir():
        return find(name, TEXT)
    if not is_hub_name(name):
        raise InputError(
            f"--translator {name} is neither a folder nor a name on the Hugging Face hub. {_FORMS}"
        )
    try:
        folder = snapshot(name)
    except Exception as error:  # the hub's errors share no base class with those of its client
        raise InputError(
            f"Cannot download the translator {name}: {first_sentence(error)}. "
            f"Check the name and the network, {OTHER_WAYS}."
        ) from error
    return Source(name, folder.name), folder
