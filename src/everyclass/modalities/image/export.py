"""Turn a trained image classifier into the ONNX graph that a model keeps."""

from __future__ import annotations

import copy
import io
import logging
import operator
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, fx, nn

from everyclass.errors import InputError, root_cause
from everyclass.modalities.hub import require_extra
from everyclass.modalities.image.stored import (
    PIXELS,
    SCORES,
    WEIGHT_PREFIX,
    StoredImageNetwork,
    parts_of,
)
from everyclass.nn.networks import ConvNet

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
    body = getattr(network, "body", network)
    if not isinstance(body, ConvNet):
        require_extra("images", "onnxscript")
    twin = _FromPixels(copy.deepcopy(network)).cpu().eval().requires_grad_(False)
    pixels = np.random.default_rng(0).integers(256, size=(3, *size[::-1], 3), dtype=np.uint8)
    try:
        with _silenced(), torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
            model = (
                convnet_model(twin.network, size, OPSET)
                if isinstance(body, ConvNet)
                else _exported(twin, torch.from_numpy(pixels[:2]))
            )
            model.ir_version = IR_VERSION
            _complete_weights(model.graph, twin.network.state_dict())
            result = StoredImageNetwork(model.SerializeToString())
            _compare(result, twin, pixels)
    except Exception as error:  # the user's code, the exporter and the runtime share no error
        raise InputError(
            f"Cannot store the network {type(body).__name__} as ONNX: {root_cause(error)}. In "
            "evaluation mode it must take any number of images, draw no random numbers and not "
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
    for part in list(parts_of(model)):
        if isinstance(part, onnx.TensorProto):
            part.name = names.get(part.name, part.name)
        elif isinstance(part, onnx.NodeProto):
            part.input[:] = [names.get(name, name) for name in part.input]
        # The exporter's notes hold stack traces, and so the paths of the user's files.
        for note in {"metadata_props", "doc_string"} & set(part.DESCRIPTOR.fields_by_name):
            part.ClearField(note)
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


def convnet_model(network: Any, size: tuple[int, int], opset: int) -> onnx.ModelProto:
    """For an `ImageClassifier` whose body is a `ConvNet`."""
    nodes = [
        helper.make_node("Cast", [PIXELS], ["levels"], to=TensorProto.FLOAT),
        helper.make_node("Transpose", ["levels"], ["planes"], perm=[0, 3, 1, 2]),
        helper.make_node("Sub", ["planes", "mean"], ["centred"]),
        helper.make_node("Div", ["centred", "spread"], ["image"]),
        *_body_nodes(network, "image"),
    ]
    constants = {name: network.get_buffer(name).numpy() for name in ("mean", "spread")}
    if network.mirrors:
        constants["backwards"] = np.arange(size[0])[::-1].copy()
        mirror = helper.make_node("Gather", ["image", "backwards"], ["mirrored"], axis=3)
        mirrored = _body_nodes(network, "mirrored")
        both = [*nodes[-1].output, *mirrored[-1].output]
        nodes += [mirror, *mirrored, helper.make_node("Mean", both, ["features"])]
    nodes.append(_layer_node(network, "head", nodes[-1].output[0], SCORES))
    n_classes = network.head.out_features
    graph = helper.make_graph(
        nodes,
        "network",
        [helper.make_tensor_value_info(PIXELS, TensorProto.UINT8, ["rows", *size[::-1], 3])],
        [helper.make_tensor_value_info(SCORES, TensorProto.FLOAT, ["rows", n_classes])],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


class _Tracer(fx.Tracer):
    def is_leaf_module(self, layer: nn.Module, name: str) -> bool:
        return isinstance(layer, nn.Conv2d) or super().is_leaf_module(layer, name)


def _body_nodes(network: Any, source: str) -> list[onnx.NodeProto]:
    first, *steps, _ = _Tracer().trace(network.body).nodes
    names: dict[Any, str] = {step: f"{source}/{step.name}" for step in steps} | {first: source}
    nodes = []
    for step in steps:
        inputs = [names[earlier] for earlier in step.args]
        if step.target in (operator.add, "add_"):
            nodes.append(helper.make_node("Add", inputs, [names[step]]))
        else:
            nodes.append(_layer_node(network, f"body.{step.target}", inputs[0], names[step]))
    return nodes


def _layer_node(network: nn.Module, path: str, source: str, result: str) -> onnx.NodeProto:
    kind, weights, attributes = _operator(network.get_submodule(path))
    inputs = [source, *(f"{WEIGHT_PREFIX}{path}.{name}" for name in weights)]
    return helper.make_node(kind, inputs, [result], **attributes)


def _operator(layer: nn.Module) -> tuple[str, list[str], dict[str, Any]]:
    match layer:
        case nn.Conv2d(bias=None):
            return "Conv", ["weight"], {"strides": layer.stride, "pads": layer.padding * 2}
        case nn.BatchNorm2d():
            weights = ["weight", "bias", "running_mean", "running_var"]
            return "BatchNormalization", weights, {"epsilon": layer.eps}
        case nn.Linear():
            return "Gemm", ["weight", "bias"], {"transB": 1}
        case nn.ReLU():
            return "Relu", [], {}
        case nn.LeakyReLU():
            return "LeakyRelu", [], {"alpha": layer.negative_slope}
        case nn.MaxPool2d(kernel_size=side, stride=stride, padding=margin):
            window = {"kernel_shape": [side] * 2, "strides": [stride] * 2, "pads": [margin] * 4}
            return "MaxPool", [], window | {"ceil_mode": int(layer.ceil_mode)}
        case nn.AdaptiveAvgPool2d(output_size=1):
            return "GlobalAveragePool", [], {}
        case nn.Flatten():
            return "Flatten", [], {}
    raise TypeError(f"no ONNX operator is listed for {layer}")
