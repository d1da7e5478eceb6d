"""Training by gradient steps: the one loop, its ranks and its checkpoints."""

from everyclass.training.gradient.launch import is_first_rank, is_launched, sharing_rows

__all__ = ["is_first_rank", "is_launched", "sharing_rows"]
