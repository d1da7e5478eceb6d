"""Image classifiers to train end to end: a built-in network, a pretrained encoder, or one's own."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from everyclass.encoders.source import BUILT_IN, IMAGE, running
from everyclass.errors import InputError, root_cause
from everyclass.nn import convnets
from everyclass.nn.image_weights import load_weights

Start = str | Path | nn.Module

# Each built-in network, and the width of its features.
_BODIES: dict[str, tuple[Callable[[], nn.Module], int]] = {
    "small": (convnets.small, 128),
    "wrn-28-2": (partial(convnets.wide_resnet, 2), 128),
    "wrn-28-8": (partial(convnets.wide_resnet, 8), 512),
    "resnet-50": (convnets.resnet_50, 2048),
}
_IMAGENET_MEAN, _IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_TRIAL_ROWS = 2


class ImageClassifier(nn.Module):
    """From uint8 images (N, 3, H, W) to scores (N, classes)."""

    mean: Tensor
    spread: Tensor

    def __init__(
        self, body: nn.Module, mean: float | Sequence[float], spread: float | Sequence[float]
    ) -> None:
        super().__init__()
        self.body = body
        self.head: nn.Module = nn.Identity()
        self.layout = torch.channels_last
        self.resizes_to: tuple[int, int] | None = None
        for name, values in (("mean", mean), ("spread", spread)):
            levels = 255 * torch.tensor(values, dtype=torch.float32).reshape(1, -1, 1, 1)
            self.register_buffer(name, levels, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        pixels = (images.float() - self.mean) / self.spread
        if self.resizes_to:
            pixels = nn.functional.interpolate(pixels, self.resizes_to[::-1], mode="bilinear")
        features = _features(self.body(pixels.contiguous(memory_format=self.layout)))
        if features.dtype == torch.float32:
            return self.head(features)
        # The decision rule is tuned on these scores, and the stored network's are not rounded.
        with torch.autocast(features.device.type, enabled=False):
            return self.head(features.float())

    def lay_out(self, layout: torch.memory_format) -> None:
        self.layout = layout
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and not nn.parameter.is_lazy(layer.weight):
                layer.weight.data = layer.weight.data.to(memory_format=layout)


def native_size(encoder: Start) -> tuple[int, int]:
    """The width and height of the images that the network was made for."""
    if isinstance(encoder, nn.Module):
        return 224, 224
    if isinstance(encoder, str):
        return BUILT_IN[encoder], BUILT_IN[encoder]
    with running(str(encoder), IMAGE):
        from everyclass.encoders.image import trained_size

        return trained_size(encoder)


def build(
    encoder: Start,
    n_classes: int,
    size: tuple[int, int],
    weights: dict[str, np.ndarray] | None = None,
) -> nn.Module:
    """A classifier on the CPU, in training mode, for images of `size` (width, height)."""
    if isinstance(encoder, nn.Module):
        network = _own(encoder, n_classes, size)
    elif isinstance(encoder, str):
        make, width = _BODIES[encoder]
        network = ImageClassifier(make(), _IMAGENET_MEAN, _IMAGENET_SPREAD)
        network.head = nn.Linear(width, n_classes)
        network.lay_out(torch.channels_last)
    else:
        with running(str(encoder), IMAGE):
            network = _pretrained(encoder, n_classes, size)
    if weights is not None:
        load_weights(network, weights)
    return network.train()


def _pretrained(folder: Path, n_classes: int, size: tuple[int, int]) -> ImageClassifier:
    from everyclass.encoders.image import Backbone, normalisation, trained_size

    backbone, native = Backbone(folder), trained_size(folder)
    network = ImageClassifier(backbone, *normalisation(folder))
    if tuple(size) != native:
        # Some take any size, some must be told to stretch their positions, and some cannot.
        for backbone.options in ({}, {"interpolate_pos_encoding": True}):
            if _runs(network, size):
                break
        else:
            backbone.options, network.resizes_to = {}, native
    network.head = head = nn.Linear(_try_out(network, size), n_classes)
    # A loud head would send noise into the pretrained features for the first steps.
    nn.init.normal_(head.weight, std=1 / head.in_features)
    nn.init.zeros_(head.bias)
    return network


def _own(module: nn.Module, n_classes: int, size: tuple[int, int]) -> ImageClassifier:
    try:
        network = ImageClassifier(copy.deepcopy(module).cpu().float(), mean=0.0, spread=1.0)
        width = _try_out(network, size)
    except Exception as error:  # the user's code can fail in any way
        raise InputError(
            f"The module {type(module).__name__} fails on a trial batch of shape "
            f"{(_TRIAL_ROWS, 3, *size[::-1])}: {root_cause(error)}. It must take RGB floats in "
            "0..1 and return a row of scores or features for each image. Mend it, or set the image "
            "size that it expects."
        ) from error
    if width != n_classes:
        network.head = nn.Linear(width, n_classes)
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise InputError(
            f"The module {type(module).__name__} has no parameter to train. Unfreeze some with "
            "requires_grad_(True), or have it return features in place of scores."
        )
    return network


def _features(output: Any) -> Tensor:
    output = getattr(output, "logits", output)
    if not isinstance(output, Tensor):
        raise TypeError(f"it returns a {type(output).__name__}, not a tensor")
    return output.mean((2, 3)) if output.ndim == 4 else output


def _runs(network: ImageClassifier, size: tuple[int, int]) -> bool:
    try:
        with torch.no_grad():
            network.eval()(torch.zeros((1, 3, *size[::-1]), dtype=torch.uint8))
    except (RuntimeError, TypeError, ValueError):
        return False
    return True


def _try_out(network: ImageClassifier, size: tuple[int, int]) -> int:
    """Settle the layout and freeze what goes unused. Returns the width of the output."""
    try:
        network.lay_out(torch.channels_last)
        return _trial(network, size)
    except RuntimeError:  # as when a module flattens its maps with `view`
        network.lay_out(torch.contiguous_format)
        return _trial(network, size)


@torch.enable_grad()
def _trial(network: ImageClassifier, size: tuple[int, int]) -> int:
    shape = (_TRIAL_ROWS, 3, *size[::-1])
    images = torch.from_numpy(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))
    # Both modes count: stochastic depth skips at random some layers that evaluation runs.
    outputs = [network.eval()(images)]
    if outputs[0].ndim != 2 or len(outputs[0]) != _TRIAL_ROWS:
        raise ValueError(f"it returns the shape {tuple(outputs[0].shape)}")
    rehearsal = {name: buffer.clone() for name, buffer in network.named_buffers()}
    outputs.append(torch.func.functional_call(network.train(), rehearsal, images))
    total = torch.cat(outputs).sum()
    trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
    gradients: Sequence[Tensor | None] = [None] * len(trainable)
    if total.requires_grad:
        gradients = torch.autograd.grad(total, trainable, allow_unused=True)
    for parameter, gradient in zip(trainable, gradients, strict=True):
        parameter.requires_grad_(gradient is not None)  # DDP waits for every gradient
    return outputs[0].shape[1]
