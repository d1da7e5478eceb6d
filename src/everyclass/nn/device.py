"""Where torch runs: the device, its precision and memory, and how rows get there."""

from __future__ import annotations

import ctypes
import logging
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, Protocol

import numpy as np
import torch

from everyclass.errors import InputError, first_sentence
from everyclass.placement import AUTO, is_short_of_memory, requested_device
from everyclass.settings import PRECISION

log = logging.getLogger("everyclass")
_SCORES_IN_CACHE = 2**19
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # mallopt's names for them
_KEEPING = {_TRIM_THRESHOLD: 2**31 - 1, _MMAP_MAX: 0}
# glibc's defaults cannot be asked for. These are what it settles on once it has seen large blocks.
_USUAL = {_TRIM_THRESHOLD: 2**26, _MMAP_THRESHOLD: 2**25, _MMAP_MAX: 2**16}


def best_device() -> torch.device:
    """The one asked for, or else a GPU if there is one. One that fails gives way to the CPU."""
    name = requested_device()
    if name == AUTO:
        has_mps = torch.backends.mps.is_available()
        name = "cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu"
    if name == "cuda" and torch.cuda.is_available():
        name = f"cuda:{_gpu_index()}"
    return _proven(name)


def _gpu_index() -> int:
    if "LOCAL_RANK" not in os.environ:
        return torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    # A cluster may show each process only its own. Ranks that share one are refused on joining.
    return int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count()


@cache
def _proven(name: str) -> torch.device:
    """torch also lists a GPU that is too old for its build, is full, or has a broken driver."""
    try:
        if name != "cpu":
            ones = torch.ones(2, 2, device=name)
            if (ones @ ones).sum().item() != 8:
                raise RuntimeError("it gives a wrong sum")
    except Exception as error:  # each backend fails in its own way
        log.warning(
            f"The device {name} cannot be used, so the CPU is: {first_sentence(error)}. "
            "Check the driver and the build of PyTorch, or give --device cpu."
        )
        return torch.device("cpu")
    return torch.device(name)


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """From pinned memory a copy joins the GPU's queue, and the host goes on without waiting."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def uses_bfloat16(device: torch.device) -> bool:
    """Only where the hardware has it: emulated, it is slower than float32."""
    if precision := os.environ.get(PRECISION):
        if precision not in ("float32", "bfloat16"):
            raise InputError(f"{PRECISION} is {precision!r}. Set it to float32 or bfloat16.")
        return precision == "bfloat16"
    if device.type == "cuda":
        with torch.cuda.device(device):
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
    with torch.no_grad(), ExitStack() as modes:
        if uses_bfloat16(device):
            modes.enter_context(torch.autocast(device.type, torch.bfloat16))
            if device.type == "cpu":
                modes.enter_context(_AttentionByProducts())
        yield


class _AttentionByProducts(torch.overrides.TorchFunctionMode):
    """On a CPU the fused attention is no faster in bfloat16 than in float32. Plain products are,
    as long as their scores stay in the cache.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, given: Any = (), named: Any = None
    ) -> Any:
        is_attention = function is torch.nn.functional.scaled_dot_product_attention
        return (_attention if is_attention else function)(*given, **named or {})


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    *others: Any,
    scale: float | None = None,
    **options: Any,
) -> torch.Tensor:
    if any(others) or any(options.values()) or query.ndim != 4 or key.shape[:2] != query.shape[:2]:
        fused: Any = torch.nn.functional.scaled_dot_product_attention
        return fused(query, key, value, attn_mask, *others, scale=scale, **options)
    rows, heads, length, width = query.shape
    query, key = query * (width**-0.5 if scale is None else scale), key.transpose(2, 3)
    if attn_mask is not None:
        if attn_mask.dtype == torch.bool:
            attn_mask = torch.where(attn_mask, 0.0, -1e30)
        attn_mask = attn_mask.bfloat16().expand(rows, heads, length, -1)
    result = torch.empty(rows, length, heads, value.shape[3], dtype=torch.bfloat16).transpose(1, 2)
    step = max(1, _SCORES_IN_CACHE // (length * key.shape[3]))
    row_step = max(1, step // heads)
    for row in range(0, rows, row_step):
        for head in range(0, heads, step):
            block = slice(row, row + row_step), slice(head, head + step)
            scores = query[block] @ key[block]
            if attn_mask is not None:
                scores += attn_mask[block]
            result[block] = scores.softmax(3) @ value[block]
    return result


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
    except (RuntimeError, MemoryError) as error:
        if not (isinstance(error, torch.OutOfMemoryError) or is_short_of_memory(error)):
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
