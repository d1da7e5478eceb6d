"""Turns an image network into the ONNX graph that a model keeps, and checks that against torch."""

from __future__ import annotations

import copy

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from everyclass.errors import InputError, root_cause
from everyclass.io.onnx import messages_in
from everyclass.modalities.image.stored import PIXELS, WEIGHT_PREFIX, StoredImageNetwork
from everyclass.modalities.tracing import Calling, require_same, traced


def stored(network: nn.Module, size: tuple[int, int]) -> StoredImageNetwork:
    """A trained classifier, as it evaluates images of `size` (width, height)."""
    try:
        return converted(copy.deepcopy(network), size, is_kept_whole=True)
    except Exception as error:  # the user's code, the exporter and the runtime share no error
        raise InputError(
            f"Cannot store the network {type(network.body).__name__} as ONNX: {root_cause(error)}. "
            "In evaluation mode it must take any number of images, draw no random numbers and not "
            "branch on a tensor's values. Change it so, or choose another network."
        ) from error


def converted(network: nn.Module, size: tuple[int, int], is_kept_whole: bool) -> StoredImageNetwork:
    """`network` takes uint8 images (rows, 3, height, width)."""
    twin = Calling(network, lambda pixels: network(pixels.permute(0, 3, 1, 2)).float())
    pixels = np.random.default_rng(0).integers(256, size=(3, *size[::-1], 3), dtype=np.uint8)
    model = traced(twin, {PIXELS: pixels[:2]}, 1, is_kept_whole)
    if is_kept_whole:
        _name_weights(model, network.state_dict())
    result = StoredImageNetwork(model.SerializeToString())
    with torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
        expected = twin(torch.from_numpy(pixels)).numpy()
    for rows in (1, len(pixels)):
        require_same(result.run(pixels[:rows]), expected[:rows], is_trained=is_kept_whole)
    return result


def _name_weights(model: onnx.ModelProto, state: dict[str, Tensor]) -> None:
    """The graph keeps the whole state, even what evaluation does not use."""
    names = {f"network.{name}": WEIGHT_PREFIX + name for name in state}
    for message in list(messages_in(model)):
        if isinstance(message, onnx.TensorProto):
            message.name = names.get(message.name, message.name)
        elif isinstance(message, onnx.NodeProto):
            message.input[:] = [names.get(name, name) for name in message.input]
    present = {tensor.name for tensor in model.graph.initializer}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(tensor.numpy(), WEIGHT_PREFIX + name)
        for name, tensor in state.items()
        if WEIGHT_PREFIX + name not in present
    )
