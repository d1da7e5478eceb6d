"""One direction of a round trip: a Marian or T5 model that samples its translations."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from everyclass.modalities import loading
from everyclass.nn.device import best_device

TEMPERATURE = 0.9
# Translators are trained with label smoothing, so the far tail of their choices is nonsense.
LIKELIEST_TOKENS = 10
_MOST_TOKENS = 256
_MOST_UNKNOWN = 0.1


class Translator:
    """Runs in float32: in bfloat16, rounding would let a sentence's batch change its words."""

    def __init__(self, folder: Path) -> None:
        self.device = best_device()
        config = loading.config_in(folder)
        self.tokenizer: Any = loading.tokenizer_in(folder)
        model, absent = loading.network(transformers.AutoModelForSeq2SeqLM, config, folder)
        # Marian's positions are computed, not stored.
        if missing := [name for name in absent if "embed_positions" not in name]:
            raise ValueError(f"it lacks {len(missing)} of its weights, such as {min(missing)}")
        self.model = model.to(self.device).eval()
        self.is_t5 = model.config.model_type.endswith("t5")
        positions = getattr(model.config, "max_position_embeddings", _MOST_TOKENS)
        self.most_tokens = min(_MOST_TOKENS, positions - 1)
        is_renamed = "cache" in inspect.signature(model.forward).parameters  # within version 5
        self._cache_name = "cache" if is_renamed else "past_key_values"
        self._start = model.generation_config.decoder_start_token_id
        banned = set(self.tokenizer.all_special_ids) - {self.tokenizer.eos_token_id}
        self._banned = torch.tensor(sorted(banned), device=self.device)

    def translate(
        self, sentences: Sequence[str], direction: str, rngs: Sequence[np.random.Generator]
    ) -> list[str]:
        """Each sentence draws from its own generator. A translation that fails is empty.

        `direction`, such as "English to French", is for T5; a Marian model knows only one.
        """
        prompt = f"translate {direction}: " if self.is_t5 else ""
        ids = self.tokenizer([prompt + sentence for sentence in sentences], verbose=False).input_ids
        marks = len(self.tokenizer(prompt).input_ids)
        rows = [row for row in range(len(ids)) if self._can_read(ids[row], marks)]
        limits = [min(2 * (len(ids[row]) - marks) + 10, self.most_tokens) for row in rows]
        draws = [rngs[row].random(limit) for row, limit in zip(rows, limits, strict=True)]
        made = self._sample([ids[row] for row in rows], draws) if rows else []
        by_row = dict(zip(rows, made, strict=True))
        return [by_row.get(row, "") for row in range(len(ids))]

    def _can_read(self, ids: list[int], marks: int) -> bool:
        """Words in a script that the translator does not know would be lost."""
        unknown = ids.count(self.tokenizer.unk_token_id)
        return marks < len(ids) <= self.most_tokens and unknown <= _MOST_UNKNOWN * (
            len(ids) - marks
        )

    @torch.no_grad()
    def _sample(self, ids: list[list[int]], draws: list[np.ndarray]) -> list[str]:
        """A row that uses up its draws has run away.

        transformers' `generate` would share one random generator among the rows, and go on
        computing every row until the last has ended.
        """
        batch = self.tokenizer.pad({"input_ids": ids}, return_tensors="pt").to(self.device)
        states, mask = self.model.get_encoder()(**batch).last_hidden_state, batch["attention_mask"]
        latest = torch.full((len(ids), 1), self._start, device=self.device)
        made: list[list[int]] = [[] for _ in ids]
        rows, past, end = list(range(len(ids))), None, self.tokenizer.eos_token_id
        while rows:
            output = self.model(
                encoder_outputs=(states,),
                attention_mask=mask,
                decoder_input_ids=latest,
                use_cache=True,
                **{self._cache_name: past},
            )
            past = output[self._cache_name]
            latest = self._pick(output.logits[:, -1], [draws[row][len(made[row])] for row in rows])
            going_on = []
            for at, (row, token) in enumerate(zip(rows, latest[:, 0].tolist(), strict=True)):
                made[row].append(token)
                if token != end and len(made[row]) < len(draws[row]):
                    going_on.append(at)
            if len(going_on) < len(rows):
                rows = [rows[at] for at in going_on]
                kept = torch.tensor(going_on, dtype=torch.long, device=self.device)
                states, mask, latest = states[kept], mask[kept], latest[kept]
                past.reorder_cache(kept)
        return [self._decode(tokens) if tokens[-1] == end else "" for tokens in made]

    def _pick(self, scores: Tensor, draws: list[float]) -> Tensor:
        """For each row, the token at which the running sum of probabilities passes its draw."""
        best, tokens = scores.index_fill_(1, self._banned, -torch.inf).topk(LIKELIEST_TOKENS)
        sums = (best / TEMPERATURE).softmax(1).cumsum(1)[:, :-1]
        return tokens.gather(1, (sums < sums.new_tensor(draws)[:, None]).sum(1, keepdim=True))

    def _decode(self, tokens: list[int]) -> str:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return self.tokenizer.decode(tokens, **options).strip()
