"""The former name of `everyclass.csst.losses`."""

from everyclass.csst.losses import SteeredLoss

__all__ = ["SteeredLoss"]
