"""Texts as token ids. This needs neither torch nor transformers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from tokenizers import Encoding, Tokenizer

PADDING = -1
# Far above any language's mean, so the text cut off by this would not have been read anyway.
_CHARACTERS_PER_TOKEN = 32
_TEXTS_TOKENISED_AT_ONCE = 1024


class TextTokens:
    """`definition` is the content of a tokenizer.json."""

    def __init__(self, definition: str, max_tokens: int) -> None:
        self._tokenizer = Tokenizer.from_str(definition)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self.max_tokens = max_tokens
        self.room = max_tokens - self._tokenizer.num_special_tokens_to_add(False)
        self._most_characters = max_tokens * _CHARACTERS_PER_TOKEN

    def definition(self) -> str:
        return self._tokenizer.to_str()

    def ids(self, texts: Sequence[str]) -> np.ndarray:
        """Of shape (rows, max_tokens), filled up on the right with PADDING."""
        ids = np.full((len(texts), self.max_tokens), PADDING, np.int32)
        for row, encoding in enumerate(self._encodings(texts)):
            encoding.truncate(self.room)
            found = self._tokenizer.post_process(encoding).ids
            ids[row, : len(found)] = found
        return ids

    def truncated(self, texts: Sequence[str]) -> np.ndarray:
        pairs = zip(texts, self._encodings(texts), strict=True)
        most = self._most_characters
        return np.array([len(text) > most or len(found) > self.room for text, found in pairs], bool)

    def _encodings(self, texts: Sequence[str]) -> Iterator[Encoding]:
        for start in range(0, len(texts), _TEXTS_TOKENISED_AT_ONCE):
            block = [
                text[: self._most_characters].encode(errors="replace").decode()  # lone surrogates
                for text in texts[start : start + _TEXTS_TOKENISED_AT_ONCE]
            ]
            yield from self._tokenizer.encode_batch(block, add_special_tokens=False)
