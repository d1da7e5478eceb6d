"""A sentence encoder, run on batches of texts of about one length."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from everyclass.modalities import loading
from everyclass.modalities.cache import Entry
from everyclass.modalities.frozen import PLAIN, Framing
from everyclass.nn.device import best_device, inference, ready_for_inference
from everyclass.progress import Progress

# On a CPU, a batch that stays in its cache is the fastest.
_TOKENS_PER_BATCH = {"cpu": 1024}
_TOKENS_PER_BATCH_ELSEWHERE = 32_768
_MOST_TOKENS = 8192
_LONG_TEXTS_AT_ONCE = 64
# Far above any language's mean, so the text cut off by this would not have been read anyway.
_CHARACTERS_PER_TOKEN = 32


class TextEncoder:
    def __init__(self, folder: Path) -> None:
        self.device = best_device()
        self.model = loading.sentence_encoder(folder)
        ready_for_inference(self.model, self.device)
        self._tokens_per_batch = _TOKENS_PER_BATCH.get(
            self.device.type, _TOKENS_PER_BATCH_ELSEWHERE
        )
        self.limit = min(self.model.max_seq_length or _MOST_TOKENS, _MOST_TOKENS)
        # Static embeddings, which have no attention, read any length and pad nothing.
        self.has_limit = callable(self.model.tokenizer)
        if self.has_limit:
            self.model.max_seq_length = self.limit

    def embed(
        self, contents: Sequence[bytes], framing: Framing = PLAIN
    ) -> Iterator[tuple[int, Entry]]:
        whole = [content.decode() for content in contents]
        if not framing.later_windows:
            yield from self._starts(whole)
            return
        for start in range(0, len(whole), _LONG_TEXTS_AT_ONCE):
            block = whole[start : start + _LONG_TEXTS_AT_ONCE]
            yield from enumerate(self._later_windows(block, framing.later_windows), start)

    def vocabulary(self) -> tuple[str, np.ndarray]:
        """The tokenizer's definition, and the vector of each token as a text of its own."""
        if not self.has_limit:
            raise ValueError("its embeddings are static as they are")
        tokenizer = self.model.tokenizer
        around = tokenizer("a", return_special_tokens_mask=True)
        at = around["special_tokens_mask"].index(0)
        marks = np.compress(around["special_tokens_mask"], around["input_ids"]).tolist()
        ids = torch.tensor([[*marks[:at], token, *marks[at:]] for token in range(len(tokenizer))])
        vectors, progress = [], Progress("the encoder's vocabulary", len(ids))
        for batch in ids.to(self.device).split(self._tokens_per_batch // ids.shape[1]):
            with inference(self.device):
                made = self.model({"input_ids": batch, "attention_mask": torch.ones_like(batch)})
            vectors.append(torch.nn.functional.normalize(made["sentence_embedding"].float()).cpu())
            progress(len(batch))
        return tokenizer.backend_tokenizer.to_str(), torch.cat(vectors).numpy()

    def _later_windows(self, texts: list[str], count: int) -> list[Entry]:
        tokenizer = self.model.tokenizer
        if not getattr(tokenizer, "is_fast", False):  # it cannot say where its tokens are
            return [Entry(0 * entry.vector, True) for _, entry in self._starts([""] * len(texts))]
        room = self.limit - tokenizer.num_special_tokens_to_add()
        most = (count + 1) * self.limit * _CHARACTERS_PER_TOKEN
        found = tokenizer(
            [text[:most] for text in texts],
            add_special_tokens=False,
            return_offsets_mapping=True,
            truncation=True,
            max_length=(count + 1) * room + 1,
        )["offset_mapping"]
        windows = [
            (row, spans[at : at + room])
            for row, spans in enumerate(found)
            for at in range(room, min(len(spans), (count + 1) * room), room)
        ]
        excerpts = [texts[row][spans[0][0] : spans[-1][1]] for row, spans in windows]
        vectors = dict(self._starts(["", *excerpts]))  # the first shows the width, come what may
        sums = np.zeros((len(texts), len(vectors[0].vector)), np.float32)
        for at, (row, spans) in enumerate(windows, 1):
            sums[row] += len(spans) / room * vectors[at].vector
        return [
            Entry(vector, len(text) > most or len(spans) > (count + 1) * room)
            for vector, text, spans in zip(sums, texts, found, strict=True)
        ]

    def _starts(self, whole: list[str]) -> Iterator[tuple[int, Entry]]:
        most = self.limit * _CHARACTERS_PER_TOKEN
        texts = [text[:most] for text in whole]
        lengths = self._lengths(texts)
        for batch in by_length(np.minimum(lengths, self.limit), self._tokens_per_batch):
            with inference(self.device):
                vectors = self.model.encode(
                    [texts[row] for row in batch],
                    batch_size=len(batch),
                    show_progress_bar=False,
                    convert_to_tensor=True,
                )
            units = torch.nn.functional.normalize(vectors.float()).cpu().numpy()
            for row, vector in zip(batch, units, strict=True):
                yield row, Entry(vector, bool(lengths[row] > self.limit) or len(whole[row]) > most)

    def _lengths(self, texts: list[str]) -> np.ndarray:
        """In tokens, counted to one past the limit."""
        if not self.has_limit:
            return np.ones(len(texts), dtype=int)
        tokens = self.model.tokenizer(texts, truncation=True, max_length=self.limit + 1)
        return np.array([len(ids) for ids in tokens["input_ids"]])


def by_length(lengths: np.ndarray, tokens: int) -> Iterator[list[int]]:
    """Batches of rows, longest first, that hold about `tokens` once they are padded."""
    order = np.argsort(-lengths, kind="stable").tolist()
    start = 0
    while start < len(order):
        size = max(1, tokens // max(1, int(lengths[order[start]])))
        yield order[start : (start := start + size)]
