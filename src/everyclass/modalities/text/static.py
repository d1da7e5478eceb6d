"""Static embeddings: a text is the weighted mean of its tokens' vectors, as in model2vec.

The vectors are distilled once, by showing a sentence encoder each token of its vocabulary alone.
They are cached, and using them then needs neither torch nor transformers.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import lru_cache
from itertools import chain

import numpy as np
from scipy import sparse
from tokenizers import Tokenizer

from everyclass.errors import InputError
from everyclass.modalities.base import Modality
from everyclass.modalities.cache import BytesCache
from everyclass.modalities.frozen import Contents, Embedded, in_blocks, loaded_encoder
from everyclass.modalities.hub import Pin

log = logging.getLogger("everyclass")
# Raise this when the same encoder would give other vectors, so that older ones go unused.
_RECIPE = 1
_VECTORS, _TOKENIZER = b"vectors", b"tokenizer"
_BLOCK = 2048
_SMOOTHING = 3e-3


class StaticEncoder:
    def __init__(self, pin: Pin, modality: Modality) -> None:
        cache = BytesCache("embedding", f"{pin.name}-static", f"static {pin.revision} {_RECIPE}")
        if len(cached := cache.get([_VECTORS, _TOKENIZER])) < 2:
            log.info(f"Distilling static embeddings from {pin.name}. They are kept in the cache.")
            with modality.running(pin.name):
                definition, vectors = loaded_encoder(pin, modality).vocabulary()  # type: ignore[attr-defined]
            cached = {_VECTORS: vectors.astype("<f2").tobytes(), _TOKENIZER: definition.encode()}
            cache.put(cached)
        self.tokenizer = Tokenizer.from_str(cached[_TOKENIZER].decode())
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        size = self.tokenizer.get_vocab_size()
        vectors = np.frombuffer(cached[_VECTORS], "<f2").reshape(size, -1).astype(np.float32)
        self.vectors = _half_whitened(vectors) * self._weights()[:, None]
        self.width = vectors.shape[1]

    def _weights(self) -> np.ndarray:
        """Smooth inverse frequency, a / (a + p). Vocabularies list their words by frequency, after
        single characters and marks of their own, so p is taken from a word's rank by Zipf's law.
        """
        ids = range(self.tokenizer.get_vocab_size())
        tokens = (self.tokenizer.id_to_token(at) or "" for at in ids)
        ranks = 1 + np.cumsum([len(token) > 1 and token.isalpha() for token in tokens])
        shares = 1 / (ranks * np.log(ranks[-1] + 1))
        return (_SMOOTHING / (_SMOOTHING + shares)).astype(np.float32)

    def embed(
        self, contents: Contents, shape: tuple[int, int], advance: Callable[[int], None]
    ) -> Embedded:
        if shape[1] != self.width:
            raise InputError(
                f"The static encoder gives {self.width} numbers, but the model expects {shape[1]}. "
                "Restore the model, or fit it again."
            )
        result = Embedded.empty(shape)
        for block in in_blocks(contents, _BLOCK, advance):
            texts = [content.decode() for content in block.values()]
            found = self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
            ids = [one.ids for one in found]
            ends = np.cumsum([0, *map(len, ids)])
            tokens = np.ones(ends[-1], np.float32), np.fromiter(chain(*ids), np.int64), ends
            sums = sparse.csr_array(tokens, (len(ids), len(self.vectors))) @ self.vectors
            norms = np.linalg.norm(sums, axis=1, keepdims=True)
            result.vectors[list(block)] = sums / np.maximum(norms, 1e-12)
            advance(len(block))
        return result


def _half_whitened(vectors: np.ndarray) -> np.ndarray:
    """Times the covariance to the power −1/4, so that a few directions do not drown the rest."""
    vectors = vectors - vectors.mean(axis=0)
    variances, axes = np.linalg.eigh(vectors.T @ vectors)
    return vectors @ ((axes * np.maximum(variances, variances.mean() / 100) ** -0.25) @ axes.T)


static_encoder = lru_cache(maxsize=2)(StaticEncoder)
