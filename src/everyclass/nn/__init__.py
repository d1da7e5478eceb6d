"""Networks, their optimiser and their device. `CSSTLoss` adds the method to a user's own loop."""

from everyclass.nn.csst_loss import CSSTLoss

__all__ = ["CSSTLoss"]
