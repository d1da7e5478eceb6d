import blobs
import numpy as np
import pytest

import everyclass
from everyclass.evaluate.record import Outcomes, evaluate
from everyclass.goals.goal import state_goal


@pytest.fixture(scope="session")
def record_of():
    """The record of rows with a given confusion matrix."""

    def build(confusion, classes, objective=None, **goal):
        confusion = np.array(confusion)
        labels, decisions = (np.repeat(a, confusion.ravel()) for a in _cells(len(classes)))
        stated = state_goal(objective, classes, confusion.sum(axis=1), **goal)
        return evaluate(stated, Outcomes(labels, decisions, ordinary=np.zeros_like(labels)))

    return build


def _cells(n_classes):
    return np.divmod(np.arange(n_classes**2), n_classes)


@pytest.fixture(scope="session")
def awkward_model():
    """Fills every section, with names that are markup, long, or a mapping's own methods."""
    classes = ("<script>alert(1)</script>", "items", "日本語_" + "long" * 20 + '" onclick="x')
    train = blobs.training(unlabeled=(240, 48, 12), classes=classes)
    test = blobs.fresh((40, 40, 40), classes=classes)
    for frame in (train, test):
        frame["<i>site"] = np.resize(["<img src=x>", "south\x1b[31m"], len(frame))
    return everyclass.fit(
        train,
        subgroup="<i>site",
        require=[f"recall[{classes[0]}]>=0.3"],
        test=test,
        method="csst",
        steps=40,
    )
