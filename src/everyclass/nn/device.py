"""Where torch runs: the device, its precision and memory, and how rows get there."""

from __future__ import annotations

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import numpy as np
import torch

from everyclass.errors import InputError
from everyclass.settings import PRECISION

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # mallopt's names for them
_KEEPING = {_TRIM_THRESHOLD: 2**31 - 1, _MMAP_MAX: 0}
# glibc's defaults cannot be asked for. These are what it settles on once it has seen large blocks.
_USUAL = {_TRIM_THRESHOLD: 2**26, _MMAP_THRESHOLD: 2**25, _MMAP_MAX: 2**16}


def best_device() -> torch.device:
    if torch.cuda.is_available():
        # Under torchrun each process takes a GPU of its own.
        own = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
        if own >= (count := torch.cuda.device_count()) > 1:
            raise InputError(
                f"There are more processes than the {count} GPUs. Lower --nproc-per-node."
            )
        return torch.device("cuda", own % count)  # a cluster may show each process only its own
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """From pinned memory a copy joins the GPU's queue, and the host goes on without waiting."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def uses_bfloat16(device: torch.device) -> bool:
    """Only where the hardware has it: emulated, it is slower than float32."""
    if asked := os.environ.get(PRECISION):
        if asked not in ("float32", "bfloat16"):
            raise InputError(f"{PRECISION} is {asked!r}. Set it to float32 or bfloat16.")
        return asked == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def ready_for_inference(network: torch.nn.Module, device: torch.device) -> None:
    """Autocast would convert the same weights again for every batch."""
    network.to(device).eval()
    for layer in network.modules() if uses_bfloat16(device) else ():
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
            layer.to(torch.bfloat16)


@contextmanager
def inference(device: torch.device) -> Iterator[None]:
    with torch.no_grad():
        if uses_bfloat16(device):
            with torch.autocast(device.type, torch.bfloat16):
                yield
        else:
            yield


@contextmanager
def quiet_loading() -> Iterator[None]:
    """Without transformers' progress bar, and its table of the weights that go unused."""
    from transformers.utils import logging

    had_bar, verbosity = logging.is_progress_bar_enabled(), logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        with torch.random.fork_rng(devices=[]):  # unused layers draw random weights
            yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bar:
            logging.enable_progress_bar()


@contextmanager
def reusing_memory() -> Iterator[None]:
    """glibc hands each large tensor back to the system, which then zeroes it again page by page."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    library = ctypes.CDLL(None)
    try:
        for option, value in _KEEPING.items():
            library.mallopt(option, value)
        yield
    finally:
        for option, value in _USUAL.items():
            library.mallopt(option, value)
        library.malloc_trim(0)


@contextmanager
def explaining_shortage() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        is_short = "out of memory" in str(error) or "can't allocate memory" in str(error)
        if not (is_short or isinstance(error, torch.OutOfMemoryError)):
            raise
        raise InputError(
            "A training step does not fit in memory. Lower --batch-size, --unlabeled-batch-size, "
            "and --image-size or --max-tokens, or share the batch among more GPUs with torchrun."
        ) from error


class Views(Protocol):
    """Plain, weakly and strongly augmented rows by index, on the device. They draw from `rng`
    alone, so that a step is repeated by repeating its seed.
    """

    scoring_batch: int

    def plain(self, rows: np.ndarray) -> torch.Tensor: ...

    def weak(self, rows: np.ndarray, rng: np.random.Generator) -> torch.Tensor: ...

    def strong(self, rows: np.ndarray, rng: np.random.Generator) -> torch.Tensor: ...
