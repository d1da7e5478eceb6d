"""Moved to `everyclass.evaluate`."""

from everyclass.evaluate.intervals import OUT_OF_FOLD_EFFICIENCY as OUT_OF_FOLD_WORTH
from everyclass.evaluate.intervals import Intervals
from everyclass.evaluate.intervals import efficiency_of_rows as worth_of_rows

__all__ = ["OUT_OF_FOLD_WORTH", "Intervals", "worth_of_rows"]
