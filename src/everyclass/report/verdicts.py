"""Moved to `everyclass.evaluate`."""

from everyclass.evaluate.judge import FEW_ROWS, verdict
from everyclass.evaluate.schema import CANNOT_TELL, MET, NOT_MET
from everyclass.evaluate.settling import rows_for_flawless

__all__ = ["CANNOT_TELL", "FEW_ROWS", "MET", "NOT_MET", "rows_for_flawless", "verdict"]
