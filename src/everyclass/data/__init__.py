"""Users' tables in, arrays out; and predictions back out as tables."""

from everyclass.data.class_tables import read_costs, read_mix
from everyclass.data.dataset import Batch, Dataset, fingerprints, sharing
from everyclass.data.inspection import column_remarks, describe
from everyclass.data.options import Data, ReadOptions
from everyclass.data.plan import Plan
from everyclass.data.scoring import read_batches, read_labeled
from everyclass.data.training import read_training
from everyclass.data.writing import write_predictions

__all__ = [
    "Batch",
    "Data",
    "Dataset",
    "Plan",
    "ReadOptions",
    "column_remarks",
    "describe",
    "fingerprints",
    "read_batches",
    "read_costs",
    "read_labeled",
    "read_mix",
    "read_training",
    "sharing",
    "write_predictions",
]
