"""From a torch module to the ONNX graph that a model keeps."""

from __future__ import annotations

import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import numpy as np
import onnx
import torch

from everyclass.errors import require_extra
from everyclass.io.onnx import HALF, messages_in

_IR_VERSION = 10
_TOLERANCE = 5e-3  # of the largest output
_DIVERGED = 1e12  # a score that no trained network gives
_FEWEST_HALVED = 10_000  # weights; smaller tensors, such as biases, would save nothing


class Calling(torch.nn.Module):
    """A function of `network`, as a module that can be traced."""

    def __init__(self, network: torch.nn.Module, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.network, self.function = network, function

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.function(*inputs)


def traced(
    module: Calling, inputs: dict[str, np.ndarray], free_axes: int, is_kept_whole: bool
) -> onnx.ModelProto:
    """With the one output `scores`. The first `free_axes` of each input may have any length.

    A network that `is_kept_whole` has its weights as they are, so that training can go on from
    them. Any other is simplified, and its weights are rounded to 16 bits.
    """
    require_extra("torch", "onnxscript", "Converting a network")
    free = dict.fromkeys(range(free_axes), torch.export.Dim.DYNAMIC)
    with _silenced(), torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
        program = torch.onnx.export(
            module.cpu().eval().requires_grad_(False),
            tuple(map(torch.from_numpy, inputs.values())),
            input_names=list(inputs),
            output_names=["scores"],
            dynamic_shapes=((free,) * len(inputs),),
            opset_version=18 if is_kept_whole else 23,  # which has attention as one operator
            dynamo=True,
            optimize=not is_kept_whole,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    model.ir_version = _IR_VERSION
    model.graph.ClearField("value_info")
    for message in list(messages_in(model)):
        # The exporter's notes hold stack traces, and so the paths of the user's files.
        for note in {"metadata_props", "doc_string"} & set(message.DESCRIPTOR.fields_by_name):
            message.ClearField(note)
    for end in (*model.graph.input, *model.graph.output):
        end.type.tensor_type.shape.dim[0].dim_param = "rows"
    if not is_kept_whole:
        _halve_weights(model.graph)
    return model


def _halve_weights(graph: onnx.GraphProto) -> None:
    """The arithmetic stays in float32: onnxruntime converts each weight back as it loads. A table
    that is only looked up in, as the tokens' vectors are, stays small in memory too.
    """
    for tensor in graph.initializer:
        if tensor.data_type != tensor.FLOAT or np.prod(tensor.dims) < _FEWEST_HALVED:
            continue
        values, name = onnx.numpy_helper.to_array(tensor), tensor.name
        if np.abs(values).max() > np.finfo(np.float16).max:
            continue
        tensor.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float16), name + HALF))
        users = [at for at, node in enumerate(graph.node) if name in node.input]
        half, position = tensor.name, 0
        if len(users) == 1 and (lookup := graph.node[users[0]]).op_type == "Gather":
            lookup.input[0], name = half, lookup.output[0]
            lookup.output[0] = half = name + HALF
            position = users[0] + 1
        graph.node.insert(position, onnx.helper.make_node("Cast", [half], [name], to=tensor.FLOAT))


def require_same(found: np.ndarray, expected: np.ndarray, is_trained: bool = False) -> None:
    """A graph that strays from its module must not ship.

    Training may diverge, which its record then says. Each runtime overflows in its own way, so the
    rows on which a network that `is_trained` does so are not compared.
    """
    if is_trained:
        is_sound = (np.abs(expected) < _DIVERGED).all(axis=1)
        found, expected = found[is_sound], expected[is_sound]
    tolerance = _TOLERANCE * np.abs(expected).max(initial=0) + 1e-5
    if not np.isfinite(tolerance) or not np.allclose(found, expected, rtol=0, atol=tolerance):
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
