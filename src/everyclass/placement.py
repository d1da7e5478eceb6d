"""Where work runs: on which device, and in which process. None of this imports torch."""

from __future__ import annotations

import logging
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from importlib.util import find_spec
from typing import Any, TypeVar, cast

from everyclass.errors import InputError

log = logging.getLogger("everyclass")
DEVICE, AUTO = "EVERYCLASS_DEVICE", "auto"  # a variable of the environment, and its default
_SHORTAGES = (
    "out of memory",  # CUDA and MPS
    "Invalid buffer size",  # MPS, for one tensor that is too large
    "can't allocate memory",  # the CPU on Linux and macOS
    "not enough memory",  # and on Windows
    "bad allocation",
)
T = TypeVar("T")
U = TypeVar("U")
Function = TypeVar("Function", bound=Callable[..., Any])
Work = Callable[[list[Any]], Sequence[Any]]


@dataclass
class _Request:
    name: str
    is_heard: bool = False


_request: ContextVar[_Request | None] = ContextVar("device", default=None)
# Set while every rank is known to read the same rows: it has each rank do its part of some work.
among_ranks: Callable[[Work, list[Any]], list[Any]] | None = None


def requested_device() -> str:
    if request := _request.get():
        request.is_heard = True
        return request.name
    return _checked(os.environ.get(DEVICE) or AUTO, DEVICE)


@contextmanager
def on_device(device: object) -> Iterator[None]:
    """`device` is a name or a `torch.device`. None leaves the choice as it is."""
    if device is None:
        yield
        return
    token = _request.set(request := _Request(_checked(device, "--device")))
    try:
        yield
    finally:
        _request.reset(token)
    if not request.is_heard and request.name not in (AUTO, "cpu"):
        log.info(f"--device {request.name} had no effect, since nothing here ran on PyTorch.")


def takes_device(function: Function) -> Function:
    """For a function with `**keywords`: it runs on the one named `device`, and never sees it."""

    @wraps(function)
    def run(*arguments: Any, device: object = None, **keywords: Any) -> Any:
        with on_device(device):
            return function(*arguments, **keywords)

    return cast(Function, run)


def _checked(device: object, place: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps(:0)?|cuda(:(0|[1-9]\d?))?", name := str(device).lower()):
        raise InputError(
            f"{place} {str(device)!r} is no device. Give auto, cpu, mps, cuda, or one GPU: cuda:1."
        )
    return name


def is_short_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or any(words in str(error) for words in _SHORTAGES)


def shared(work: Callable[[list[T]], Sequence[U]], items: list[T]) -> list[U]:
    """One result for each item. Under torchrun each rank works out a part, and gets them all."""
    return among_ranks(work, items) if among_ranks else list(work(items))


def apart_from_torch(work: Callable[..., T], *arguments: Any) -> T:
    """For LightGBM. On macOS it and torch each bring an OpenMP runtime, and a process that loads
    both, in either order, can crash. There `work` runs in another process, which is kept for reuse.
    """
    if not openmp_clashes():
        return work(*arguments)
    from joblib import Parallel, delayed  # its workers, unlike multiprocessing's, skip __main__

    # With one job joblib would stay in this process.
    workers = Parallel(2, backend="loky", max_nbytes=None)
    return workers([delayed(work)(*arguments)])[0]


def openmp_clashes() -> bool:
    return sys.platform == "darwin" and find_spec("torch") is not None
