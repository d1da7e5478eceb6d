"""Turn a trained image classifier into the ONNX graph that a model keeps."""

from __future__ import annotations

import copy
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from everyclass.errors import InputError, root_cause
from everyclass.modalities.image.stored import (
    PIXELS,
    SCORES,
    WEIGHT_PREFIX,
    StoredImageNetwork,
    messages_in,
)

OPSET = 18
IR_VERSION = 10
_TOLERANCE = 2e-3  # of the largest score


class _FromPixels(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network(pixels.permute(0, 3, 1, 2)).float()


def stored(network: nn.Module, size: tuple[int, int]) -> StoredImageNetwork:
    """`network` as it evaluates images of `size` (width, height), checked against torch."""
    twin = _FromPixels(copy.deepcopy(network)).cpu().eval().requires_grad_(False)
    pixels = np.random.default_rng(0).integers(256, size=(3, *size[::-1], 3), dtype=np.uint8)
    try:
        with _silenced(), torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
            model = _exported(twin, torch.from_numpy(pixels[:2]))
            model.ir_version = IR_VERSION
            _complete_weights(model.graph, twin.network.state_dict())
            result = StoredImageNetwork(model.SerializeToString())
            _compare(result, twin, pixels)
    except Exception as error:  # the user's code, the exporter and the runtime share no error
        raise InputError(
            f"Cannot store the network {type(network.body).__name__} as ONNX: {root_cause(error)}. "
            "In evaluation mode it must take any number of images, draw no random numbers and not "
            "branch on a tensor's values. Change it so, or choose another network."
        ) from error
    return result


def _exported(twin: _FromPixels, pixels: Tensor) -> onnx.ModelProto:
    program = torch.onnx.export(
        twin,
        (pixels,),
        input_names=[PIXELS],
        output_names=[SCORES],
        dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
        opset_version=OPSET,
        dynamo=True,
        optimize=False,  # it would fold BatchNorm into the weights; onnxruntime does so on loading
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    names = {f"network.{name}": WEIGHT_PREFIX + name for name in twin.network.state_dict()}
    model.graph.ClearField("value_info")
    for message in list(messages_in(model)):
        if isinstance(message, onnx.TensorProto):
            message.name = names.get(message.name, message.name)
        elif isinstance(message, onnx.NodeProto):
            message.input[:] = [names.get(name, name) for name in message.input]
        # The exporter's notes hold stack traces, and so the paths of the user's files.
        for note in {"metadata_props", "doc_string"} & set(message.DESCRIPTOR.fields_by_name):
            message.ClearField(note)
    for end in (*model.graph.input, *model.graph.output):
        end.type.tensor_type.shape.dim[0].dim_param = "rows"
    return model


def _complete_weights(graph: onnx.GraphProto, state: dict[str, Tensor]) -> None:
    """The graph keeps the whole state, even what evaluation does not use."""
    present = {tensor.name for tensor in graph.initializer}
    graph.initializer.extend(
        onnx.numpy_helper.from_array(tensor.numpy(), WEIGHT_PREFIX + name)
        for name, tensor in state.items()
        if WEIGHT_PREFIX + name not in present
    )


def _compare(result: StoredImageNetwork, twin: _FromPixels, pixels: np.ndarray) -> None:
    expected = twin(torch.from_numpy(pixels)).numpy()
    tolerance = _TOLERANCE * np.abs(np.nan_to_num(expected)).max() + 1e-5
    for rows in (1, len(pixels)):
        found = result.run(pixels[:rows])
        if not np.allclose(found, expected[:rows], rtol=0, atol=tolerance, equal_nan=True):
            raise ValueError("its scores differ from torch's")


@contextmanager
def _silenced() -> Iterator[None]:
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        sink = io.StringIO()
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):
            yield
    finally:
        logging.disable(disabled)
