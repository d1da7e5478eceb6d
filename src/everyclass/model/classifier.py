"""The numeric core of a model: learners, their blend into probabilities, and decision rules."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from everyclass.goals.calibration import Blend, Recovery, softmax
from everyclass.goals.gain import decide

GOAL, ORDINARY, SHARED = "goal", "ordinary", "shared"
_BLOCK_ROWS = 4096


class Predictor(Protocol):
    def probabilities(self, inputs: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Member:
    """A trained learner. `recovery` takes its cost-adjusted outputs back to probabilities."""

    name: str
    predictor: Predictor
    recovery: Recovery


@dataclass(frozen=True, eq=False)
class Classifier:
    """`rules` holds gain matrices for probabilities under `mix`: the one tuned to the goal, and
    those that reports compare it with. Without a goal rule, the one member's own choice stands.
    """

    members: tuple[Member, ...]
    blend: Blend
    mix: np.ndarray
    rules: dict[str, np.ndarray]

    def predict(
        self, inputs: np.ndarray, subgroups: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Class codes, and calibrated probabilities."""
        own_choices, probabilities = map(np.concatenate, zip(*self._blocks(inputs), strict=True))
        if GOAL not in self.rules:
            return own_choices, probabilities
        return decide(probabilities, self.rules[GOAL], subgroups), probabilities

    def _blocks(self, inputs: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in range(0, max(len(inputs), 1), _BLOCK_ROWS):
            block = inputs[start : start + _BLOCK_ROWS]
            outputs = [member.predictor.probabilities(block) for member in self.members]
            supports = [m.recovery.support(o) for o, m in zip(outputs, self.members, strict=True)]
            probabilities = softmax(self.blend.scores(np.array(supports)) + np.log(self.mix))
            # Rounding removes the last bits, which vary with a row's place in its batch.
            yield outputs[0].argmax(axis=1), probabilities.astype(np.float32).astype(float)
