"""A sentence encoder, run on batches of texts of about one length."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import SentenceTransformer

from everyclass.modalities.cache import Entry
from everyclass.nn.device import best_device, inference, quiet_loading, ready_for_inference

# On a CPU, a batch that stays in its cache is the fastest.
_TOKENS_PER_BATCH = {"cpu": 1024}
_TOKENS_PER_BATCH_ELSEWHERE = 32_768
_MOST_TOKENS = 8192
# Far above any language's mean, so the text cut off by this would not have been read anyway.
_CHARACTERS_PER_TOKEN = 32


class TextEncoder:
    def __init__(self, folder: Path) -> None:
        self.device = best_device()
        with quiet_loading():
            self.model = SentenceTransformer(
                str(folder),
                device=str(self.device),
                trust_remote_code=False,
                local_files_only=True,
                model_kwargs={"dtype": torch.float32},
            )
        ready_for_inference(self.model, self.device)
        self.limit = min(self.model.max_seq_length or _MOST_TOKENS, _MOST_TOKENS)
        # Static embeddings, which have no attention, read any length and pad nothing.
        self.has_limit = callable(self.model.tokenizer)
        if self.has_limit:
            self.model.max_seq_length = self.limit

    def embed(self, contents: Sequence[bytes]) -> Iterator[tuple[int, Entry]]:
        most = self.limit * _CHARACTERS_PER_TOKEN
        whole = [content.decode() for content in contents]
        texts = [text[:most] for text in whole]
        lengths = self._lengths(texts)
        tokens = _TOKENS_PER_BATCH.get(self.device.type, _TOKENS_PER_BATCH_ELSEWHERE)
        for batch in by_length(np.minimum(lengths, self.limit), tokens):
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
