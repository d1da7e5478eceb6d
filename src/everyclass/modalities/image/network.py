"""Image classifiers to train end to end (a built-in network, a pretrained encoder, or one's own),
and the weights that they may start from.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from everyclass.errors import InputError, root_cause
from everyclass.modalities.base import Job, Size, Store, TrainedEncoder, Training
from everyclass.modalities.image.augment import FIXMATCH, VARIED, ImageViews
from everyclass.modalities.image.export import stored
from everyclass.nn import networks
from everyclass.nn.device import reusing_memory
from everyclass.recipes import BUILT_IN
from everyclass.settings import Location

Start = str | Path | nn.Module
# The paper's networks, and the width of their features.
_BODIES: dict[str, tuple[Callable[[], nn.Module], int]] = {
    "wrn-28-2": (partial(networks.wide_resnet, 2), 128),
    "wrn-28-8": (partial(networks.wide_resnet, 8), 512),
    "resnet-50": (networks.resnet_50, 2048),
}
_IMAGENET_MEAN, _IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_TRIAL_ROWS = 2
_PATCHES_WHITENED = 200_000
# A CPU's convolutions are planned anew for each batch size, so kept rows come in few sizes.
_IMAGES_AT_A_TIME = 8
_HOLDERS = ("state_dict", "model_state_dict", "model")  # where checkpoints keep the weights
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")  # added by DDP and torch.compile
_HEAD = re.compile(r"^(fc|head|classifier(\.\d+)?)\.(?=(weight|bias)$)")


class ImageClassifier(nn.Module):
    """From uint8 images (N, 3, H, W) to scores (N, classes).

    If it `mirrors`, it evaluates an image by the mean of its features and its mirror image's.
    """

    mean: Tensor
    spread: Tensor

    def __init__(
        self, body: nn.Module, mean: float | Sequence[float], spread: float | Sequence[float]
    ) -> None:
        super().__init__()
        self.body = body
        self.head: nn.Module = nn.Identity()
        self.layout, self.mirrors = torch.channels_last, False
        self.resizes_to: tuple[int, int] | None = None
        for name, values in (("mean", mean), ("spread", spread)):
            levels = 255 * torch.tensor(values, dtype=torch.float32).reshape(1, -1, 1, 1)
            self.register_buffer(name, levels, persistent=False)

    def standardised(self, images: Tensor) -> Tensor:
        return (images.float() - self.mean) / self.spread

    def forward(self, images: Tensor) -> Tensor:
        pixels = self.standardised(images)
        if self.resizes_to:
            pixels = nn.functional.interpolate(pixels, self.resizes_to[::-1], mode="bilinear")
        features = _features(self.body(pixels.contiguous(memory_format=self.layout)))
        if self.mirrors and not self.training:
            mirrored = self.body(pixels.flip(3).contiguous(memory_format=self.layout))
            features = (features + mirrored) / 2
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
    from everyclass.modalities.image.encoder import processor_scaling

    return processor_scaling(encoder).size


def build(
    encoder: Start,
    n_classes: int,
    size: tuple[int, int],
    weights: dict[str, np.ndarray] | None = None,
    steps: int = 1,
) -> nn.Module:
    """A classifier on the CPU, in training mode, for images of `size` (width, height).

    `small` is as large as its `weights` are, or else as suits a run of `steps`.
    """
    if isinstance(encoder, nn.Module):
        network = _from_module(encoder, n_classes, size)
    elif isinstance(encoder, str):
        make, width = _BODIES.get(encoder) or _small(min(size), weights or {}, steps)
        network = ImageClassifier(make(), _IMAGENET_MEAN, _IMAGENET_SPREAD)
        network.head = nn.Linear(width, n_classes)
        network.lay_out(torch.channels_last)
    else:
        network = _pretrained(encoder, n_classes, size)
    if weights is not None:
        load_weights(network, weights)
    return network.train()


def _small(
    side: int, weights: dict[str, np.ndarray], steps: int
) -> tuple[Callable[[], nn.Module], int]:
    filters = [len(array) for array in weights.values() if array.ndim == 4]
    # One convolution whitens. Each of the three stages has one, and two for each residual pair.
    given = max(filters, default=0), (len(filters) - 4) / 6
    sizes = [size for size in networks.SMALL_SIZES if (size.widths[-1], size.depth) == given]
    size = (sizes or [size for size in networks.SMALL_SIZES if size.least_steps <= steps])[-1]
    return partial(networks.small, size, side), size.widths[-1]


def _pretrained(folder: Path, n_classes: int, size: tuple[int, int]) -> ImageClassifier:
    from everyclass.modalities.image.encoder import Backbone

    backbone = Backbone(folder)
    native, mean, spread, _ = backbone.scaling
    network = ImageClassifier(backbone, mean, spread)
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


def _from_module(module: nn.Module, n_classes: int, size: tuple[int, int]) -> ImageClassifier:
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
    networks.freeze_unused(network, torch.cat(outputs))
    return outputs[0].shape[1]


def read_weights(path: Location) -> dict[str, np.ndarray]:
    """From a .safetensors file or a torch state dict. Neither runs any code."""
    path = Path(path).expanduser()
    remedy = "Give a .safetensors file, or one written by torch.save(network.state_dict(), path)."
    if not path.is_file():
        raise InputError(f"There is no file of weights at {path}. {remedy}")
    try:
        content: Any = (
            load_file(path)
            if path.suffix.lower() == ".safetensors"
            else torch.load(path, map_location="cpu", weights_only=True)
        )
    except Exception as error:  # a damaged pickle can fail in any way
        raise InputError(
            f"Cannot read {path} as weights: it is damaged, or holds more than tensors. {remedy}"
        ) from error
    named = content if isinstance(content, Mapping) else {}
    named = next((named[key] for key in _HOLDERS if isinstance(named.get(key), Mapping)), named)
    weights = {
        str(name): (value.float() if value.is_floating_point() else value).numpy(force=True)
        for name, value in named.items()
        if isinstance(value, Tensor)
    }
    if not weights:
        raise InputError(f"{path} holds no named weights. {remedy}")
    return weights


def load_weights(network: nn.Module, weights: dict[str, np.ndarray]) -> None:
    """Everything must fit, but for the head: that starts afresh if it is absent or differs."""
    state = network.state_dict()
    can_be_head = nn.Linear | nn.Conv2d
    layers = [name for name, layer in network.named_modules() if isinstance(layer, can_be_head)]
    head = {f"{last}.{kind}" for last in layers[-1:] for kind in ("weight", "bias")} & set(state)
    given = {_name_in_network(name, state): (name, array) for name, array in weights.items()}
    if not all(name in given and given[name][1].shape == state[name].shape for name in head):
        given = {name: entry for name, entry in given.items() if name not in head}
    for name, (theirs, array) in given.items():
        if name not in state:
            if not name.startswith("head."):
                raise _misfit(f"the network has no {theirs!r}")
        elif array.shape != (shape := tuple(state[name].shape)) and array.size + len(shape) > 1:
            raise _misfit(f"{theirs!r} has the shape {array.shape} where the network has {shape}")
        elif not np.isfinite(array).all():
            raise _misfit(f"{theirs!r} holds values that are not finite")
    for name, tensor in state.items():
        if name in given:
            tensor.copy_(torch.tensor(given[name][1]).reshape(tensor.shape))
        elif name not in head and not name.endswith("num_batches_tracked"):
            raise _misfit(f"they lack {name.removeprefix('body.')!r}")


def _name_in_network(name: str, state: dict[str, Any]) -> str:
    name = _WRAPPERS.sub("", name)
    return next((one for one in (name, f"body.{name}") if one in state), _HEAD.sub("head.", name))


def _misfit(cause: str) -> InputError:
    return InputError(
        f"The pretrained weights do not fit the network: {cause}. Choose the network and "
        "--image-size that they were trained with, or give other weights."
    )


def image_training(job: Job, scorer: nn.Module, store: Store, size: Size) -> Training:
    if job.device.type == "mps" and isinstance(scorer, ImageClassifier):
        # There BatchNorm's gradients of channels-last maps are wrong, or crash.
        scorer.lay_out(torch.contiguous_format)
    if not job.settings.is_built_in:
        stored(scorer, size)  # what cannot be stored should fail before it is trained
    settings = job.settings.or_else(image_size=size[0])
    is_small, flip = settings.encoder == "small", not settings.no_flip
    strength = VARIED if is_small and not settings.recipe else FIXMATCH
    views = ImageViews(store, size, job.keys, job.device, flip, job.batch, strength)
    if is_small:
        _ready_small(scorer, job, store, size)
    return Training(
        scorer,
        views,
        settings,
        lambda: (TrainedEncoder(stored(scorer, size), size), []),
        _IMAGES_AT_A_TIME,
        while_running=convolving,
    )


def _ready_small(scorer: Any, job: Job, store: Store, size: Size) -> None:
    scorer.mirrors = not job.settings.no_flip
    if job.weights is None:
        whitening = scorer.body[0]
        patches = len(job.keys) * size[0] * size[1] // whitening.stride[0] ** 2
        sample = store.take(store.positions(job.keys[:: patches // _PATCHES_WHITENED + 1]))
        whitening.fit(scorer.standardised(torch.from_numpy(sample).permute(0, 3, 1, 2)))


@contextmanager
def convolving() -> Iterator[None]:
    """Batches have one shape on a GPU, so it pays to try out the ways to convolve."""
    cudnn = torch.backends.cudnn
    # `cudnn.flags` would also reset all that it is not given, and so turn TF32 back on.
    before, cudnn.benchmark = cudnn.benchmark, not cudnn.deterministic
    try:
        with reusing_memory():
            yield
    finally:
        cudnn.benchmark = before
