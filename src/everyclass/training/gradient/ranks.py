"""The processes that train one network together under torchrun. Alone, every call is a no-op."""

from __future__ import annotations

import atexit
import inspect
import socket
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from everyclass.errors import InputError, counted
from everyclass.nn.device import best_device
from everyclass.placement import Work
from everyclass.training.gradient import is_launched

# A process that dies closes its connections, which the others notice at once. This is for one
# that freezes, and it has to outlast the slowest rank's reading of the data.
_PATIENCE = timedelta(minutes=30)
T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    """`host` is a group for what lives on the CPU, so that agreeing never waits for a GPU.

    `finds_unused` is for a network that may skip layers at random.
    """

    device: torch.device
    rank: int = 0
    size: int = 1
    host: Any = None
    finds_unused: bool = False

    def share(self, rows: int) -> int:
        """This rank's part of a batch. BatchNorm needs two rows."""
        return max(2, -(-rows // self.size))

    def parallel(self, network: nn.Module) -> nn.Module:
        if self.size == 1:
            return network
        # BatchNorm's statistics are not trained on. The first rank's are shared when needed.
        wrapper: Any = nn.parallel.DistributedDataParallel
        is_renamed = "forward_sync_buffers" in inspect.signature(wrapper).parameters
        buffers = {"forward_sync_buffers" if is_renamed else "broadcast_buffers": False}
        return wrapper(network, find_unused_parameters=self.finds_unused, **buffers)

    def copy_first(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            distributed.broadcast(tensor, 0)

    def gather(self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        everyone: list[Any] = [None] * self.size
        distributed.all_gather_object(everyone, value, self.host)
        return everyone

    def share_out(self, work: Work, items: list[Any]) -> list[Any]:
        """One result for each item. The ranks take turns, so that sorted items are no harm."""
        try:
            done: Any = work(items[self.rank :: self.size])
        except InputError as error:  # every rank should end with it, and none wait
            done = error
        results: list[Any] = [None] * len(items)
        with self.together():
            shares = self.gather((len(items), done))
        for rank, (count, share) in enumerate(shares):
            if isinstance(share, InputError):
                raise share
            if count != len(items):
                raise InputError("The processes read different rows. Give each the same data.")
            results[rank :: self.size] = share
        return results

    def first(self, value: T) -> T:
        shared = [value]
        if self.size > 1:
            distributed.broadcast_object_list(shared, 0, self.host)
        return shared[0]

    def most(self, *values: float) -> list[float]:
        if self.size == 1:
            return list(values)
        shared = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(shared, distributed.ReduceOp.MAX, self.host)
        return shared.tolist()

    def forked_rng(self) -> AbstractContextManager[None]:
        """Seeding within it leaves the caller's random numbers as they were."""
        if self.device.type not in ("cuda", "mps"):
            return torch.random.fork_rng([])
        return torch.random.fork_rng([self.device], device_type=self.device.type)

    def seed(self, seed: int) -> None:
        """On the CPU and this rank's device, and on no other."""
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):
                torch.cuda.manual_seed(seed)
        elif self.device.type == "mps":
            torch.mps.manual_seed(seed)

    @contextmanager
    def together(self) -> Iterator[None]:
        """Says so when another process is lost, in place of the backend's traceback."""
        try:
            yield
        except RuntimeError as error:
            is_lost = isinstance(error, distributed.DistError) or "gloo" in str(error)
            if self.size == 1 or not is_lost:
                raise
            atexit.unregister(_leave)  # leaving in good order would wait for the lost one
            cause = " ".join(str(error).split())[:400]
            raise InputError(
                f"Process {self.rank} of {self.size} lost touch with another, so it stops: "
                f"{cause} See the others' output too, and go on with --resume."
            ) from error


def join() -> Ranks:
    return _joined() if is_launched() else Ranks(best_device())


@cache
def _joined() -> Ranks:
    device = best_device()
    if device.type == "mps":  # no backend moves its tensors
        device = torch.device("cpu")
    if not distributed.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        backend = "gloo"
        if device.type == "cuda" and distributed.is_nccl_available():  # Windows has no NCCL
            backend = "nccl"
        distributed.init_process_group(backend, timeout=_PATIENCE)
        atexit.register(_leave)
    host = distributed.new_group(backend="gloo", timeout=_PATIENCE)
    ranks = Ranks(device, distributed.get_rank(), distributed.get_world_size(), host)
    check_gpus(ranks.gather(_gpu_of(device)))
    return ranks


def _gpu_of(device: torch.device) -> str | None:
    """Its index would not do: a cluster may show each process its own GPU as the first."""
    if device.type != "cuda":
        return None
    return f"{socket.gethostname()} {torch.cuda.get_device_properties(device).uuid}"


def check_gpus(gpus: list[str | None]) -> None:
    """`gpus` has each rank's. NCCL would hang, or fail with a code."""
    if any(gpus) and None in gpus:
        raise InputError(
            f"Process {gpus.index(None)} has no GPU that works, and others have. "
            "Mend it, lower --nproc-per-node, or give --device cpu."
        )
    if any(gpus) and len(set(gpus)) < len(gpus):
        raise InputError(
            f"There are {len(gpus)} processes for {counted(len(set(gpus)), 'GPU')}, and each "
            "needs its own. Lower --nproc-per-node, or give --device cpu."
        )


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
