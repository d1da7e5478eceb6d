"""Training by gradient steps. Asking what torchrun tells a process needs no torch."""

from __future__ import annotations

import os


def is_launched() -> bool:
    return os.environ.get("WORLD_SIZE", "1") != "1" and "MASTER_ADDR" in os.environ


def is_first_rank() -> bool:
    return not is_launched() or os.environ.get("RANK", "0") == "0"
