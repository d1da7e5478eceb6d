"""The learners that are fitted afresh in each fold and round, and which of them a fit uses."""

from __future__ import annotations

from typing import Any

from everyclass.declaration import check_choice
from everyclass.errors import InputError
from everyclass.learners import boosting, discriminant, estimator, forest, kernel, linear
from everyclass.learners.base import Learner

# In the order of training, which under a time limit is that of their worth.
LEARNERS = (
    forest.EXTRA_TREES,
    kernel.KERNEL,
    boosting.RANDOMISED,
    boosting.PLAIN,
    linear.LINEAR,
    discriminant.DISCRIMINANT,
    forest.BALANCED,
)
# Quick, and good enough to estimate the pool's class prior for a network.
PILOTS = (forest.EXTRA_TREES, linear.LINEAR)
FAMILIES = ("network", *dict.fromkeys(learner.family for learner in LEARNERS))


def learners_named(learner: Any) -> list[Learner]:
    """A family by name, or a user's own estimator."""
    if isinstance(learner, str):
        check_choice("learner", learner, FAMILIES)
        return [one for one in LEARNERS if one.family == learner]
    if not hasattr(learner, "predict_proba"):
        raise InputError(
            f"The learner {type(learner).__name__} has no predict_proba. Give a "
            "scikit-learn classifier that has, or wrap it in CalibratedClassifierCV. "
            "A torch module for images is given as `encoder`."
        )
    return [estimator.learner_of(learner)]
