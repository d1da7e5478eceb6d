"""What torchrun tells a process. Asking needs no torch."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from everyclass import placement


def is_launched() -> bool:
    return os.environ.get("WORLD_SIZE", "1") != "1" and "MASTER_ADDR" in os.environ


def is_first_rank() -> bool:
    return not is_launched() or os.environ.get("RANK", "0") == "0"


@contextmanager
def sharing_rows() -> Iterator[None]:
    """Within it the ranks share the embedding and scoring of rows, so all must read the same.

    The first speaks for all.
    """
    if not is_first_rank():
        logging.getLogger("everyclass").setLevel(logging.ERROR)
    placement.among_ranks = _share if is_launched() else None
    try:
        yield
    finally:
        placement.among_ranks = None


def _share(work: placement.Work, items: list[Any]) -> list[Any]:
    from everyclass.training.gradient.ranks import join

    return join().share_out(work, items)
