"""A folder of settings, labels and models, and the loop that picks the rows to label."""

from everyclass.project.config import default_folder
from everyclass.project.project import Project
from everyclass.project.regression import WorseModel

__all__ = ["Project", "WorseModel", "default_folder"]
