"""A folder of settings, labels and models, and the loop that picks the rows to label."""

from everyclass.project.config import default_folder
from everyclass.project.full_fit import WorseModel
from everyclass.project.project import Project

__all__ = ["Project", "WorseModel", "default_folder"]
