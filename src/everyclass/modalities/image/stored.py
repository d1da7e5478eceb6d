"""A trained image network, kept as an ONNX graph: loading it runs no code and needs no torch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from everyclass.errors import InputError
from everyclass.io.onnx import open_session

PIXELS, SCORES = "pixels", "scores"
WEIGHT_PREFIX = "weights/"  # tells the network's state from the graph's other constants
_PIXELS_PER_BATCH = 16 * 32 * 32  # few enough for a layer's maps to stay in the CPU's cache


@dataclass(frozen=True)
class StoredImageNetwork:
    """`graph` maps uint8 pixels (rows, height, width, 3) to float32 scores (rows, classes)."""

    graph: bytes = field(repr=False)

    def truncated(self, pixels: Any) -> np.ndarray:
        return np.zeros(len(pixels), dtype=bool)

    def scores(self, pixels: Any) -> np.ndarray:
        if not len(pixels := np.asarray(pixels)):
            return np.zeros((0, self._session.get_outputs()[0].shape[1]), np.float32)
        step = max(1, _PIXELS_PER_BATCH // (pixels.shape[1] * pixels.shape[2]))
        starts = range(0, len(pixels), step)
        return np.concatenate([self.run(pixels[start : start + step]) for start in starts])

    def run(self, pixels: np.ndarray) -> np.ndarray:
        """The scores of one batch."""
        return self._session.run(None, {PIXELS: np.ascontiguousarray(pixels)})[0]

    def weights(self) -> dict[str, np.ndarray]:
        """The state of the torch network that this was made from."""
        import onnx

        return {
            tensor.name.removeprefix(WEIGHT_PREFIX): onnx.numpy_helper.to_array(tensor)
            for tensor in onnx.load_from_string(self.graph).graph.initializer
            if tensor.name.startswith(WEIGHT_PREFIX)
        }

    def arrays(self) -> dict[str, np.ndarray]:
        return {"graph": np.frombuffer(self.graph, np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> StoredImageNetwork:
        if "graph" not in arrays or arrays["graph"].dtype != np.uint8:
            raise ValueError("its image network is missing")
        graph = arrays["graph"].tobytes()
        _check(graph)
        return cls(graph)

    def __getstate__(self) -> dict[str, bytes]:
        return {"graph": self.graph}  # a session can be neither pickled nor copied

    @cached_property
    def _session(self) -> Any:
        try:
            return open_session(self.graph)
        except ValueError as error:
            raise InputError(
                f"The model has an image network, and {error}. "
                "Upgrade onnxruntime, or fit the model again."
            ) from error


def _check(graph: bytes) -> None:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_from_string(graph)
    except DecodeError as error:
        raise ValueError("its image network is damaged") from error
    for inner in messages_in(model):
        if isinstance(inner, onnx.TensorProto) and (inner.external_data or inner.data_location):
            raise ValueError("its image network refers to other files")
    ends = [
        (end.name, end.type.tensor_type.elem_type, len(end.type.tensor_type.shape.dim))
        for end in (*model.graph.input, *model.graph.output)
    ]
    if ends != [(PIXELS, onnx.TensorProto.UINT8, 4), (SCORES, onnx.TensorProto.FLOAT, 2)]:
        raise ValueError("its image network does not map pixels to scores")
    try:
        onnx.checker.check_model(graph)
    except onnx.checker.ValidationError as error:
        raise ValueError("its image network is damaged") from error


def messages_in(message: Any) -> Iterator[Any]:
    """Every message, however deep: tensors also sit in attributes, subgraphs and functions."""
    yield message
    for descriptor, value in message.ListFields():
        if descriptor.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from messages_in(inner)
