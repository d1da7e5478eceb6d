"""A network that was trained on the texts or images themselves, as a member of a classifier."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from everyclass.goals.calibration import softmax
from everyclass.io.onnx import Graph
from everyclass.learners.base import Predictor
from everyclass.modalities import MODALITIES
from everyclass.modalities.base import TrainedEncoder


@dataclass(frozen=True, eq=False)
class EndToEnd(Predictor):
    """The reader runs `encoder` on each text or image, so the inputs are its scores already."""

    kind: ClassVar[str] = "network"

    encoder: TrainedEncoder

    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        return softmax(np.nan_to_num(inputs).astype(float))

    def add_to(self, graph: Graph, inputs: str) -> str:
        return graph("Softmax", graph.cast(inputs, float))

    def arrays(self) -> dict[str, np.ndarray]:
        size = {"size": np.array(self.encoder.size)} if self.encoder.size else {}
        return self.encoder.network.arrays() | size

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> EndToEnd:
        for modality in MODALITIES.values():
            if modality.stored_part in arrays:
                return cls(modality.restore(arrays))
        raise ValueError("its network is missing")
