"""The method's PyTorch parts. `CSSTLoss` adds it to a training loop of one's own."""

from everyclass.nn.csst_loss import CSSTLoss

__all__ = ["CSSTLoss"]
