"""An objective of the user's own: a function of the confusion matrix."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from everyclass.errors import InputError
from everyclass.goals.confusion import Confusion
from everyclass.goals.metrics import Metric, Value


@dataclass(frozen=True, eq=False)
class Custom(Metric):
    """A user's function of the joint confusion matrix (rows are truth, entries sum to 1).

    It may be written for numpy arrays or for torch tensors.
    """

    title, meaning = "Custom goal", "A function of the confusion matrix. Higher is better."
    is_share, least = False, -1e6  # nothing says how low it goes

    function: Callable[[Any], Any]
    takes_tensors: bool

    @classmethod
    def tried(cls, function: Callable[[Any], Any], n_classes: int) -> Custom:
        """Try the function on a sample matrix, before any training is spent on it."""
        sample = Confusion.of(np.eye(n_classes) + 1 / n_classes)
        problems = {}
        for library in ("numpy", "torch"):
            metric = cls(function, takes_tensors=library == "torch")
            try:
                if np.isfinite(metric.value(sample)) and np.isfinite(metric.gradient(sample)).all():
                    return metric
                problems[library] = "its value or gradient is not finite"
            except Exception as error:
                problems[library] = f"{type(error).__name__}: {error}"
        problem = "; ".join(f"with {library}, {what}" for library, what in problems.items())
        raise InputError(
            f"The objective function fails on a {n_classes} x {n_classes} confusion matrix "
            f"({problem}). It must take a numpy array or a torch tensor and return one number."
        )

    def value(self, confusion: Confusion) -> Value:
        joints = confusion.shares[..., None] * confusion.rates
        return self._of(joints) if joints.ndim == 2 else np.array(list(map(self._of, joints)))

    def _of(self, joint: np.ndarray) -> float:
        with np.errstate(all="ignore"):
            if not self.takes_tensors:
                return float(self.function(joint))
            import torch

            return float(self.function(torch.from_numpy(joint)))

    def gradient(self, confusion: Confusion) -> np.ndarray:
        mix = np.maximum(confusion.mix, 1e-9)
        rates = np.where(confusion.measured[:, None], confusion.rates, np.eye(len(mix)))
        # No empty row or column, where a ratio in the function would be 0 / 0.
        joint = mix[:, None] * (0.99 * rates + 0.01 / len(mix))
        slopes = self._autograd(joint) if self.takes_tensors else self._differences(joint)
        gradient = np.nan_to_num(mix[:, None] * slopes, posinf=0, neginf=0)
        return gradient / (np.ptp(gradient, axis=1).sum() or 1.0)

    def _autograd(self, joint: np.ndarray) -> np.ndarray:
        import torch

        with torch.enable_grad():
            tensor = torch.tensor(joint, requires_grad=True)
            return torch.autograd.grad(self.function(tensor), tensor)[0].numpy()

    def _differences(self, joint: np.ndarray) -> np.ndarray:
        here, slopes = float(self.function(joint.copy())), np.empty_like(joint)
        for cell in np.ndindex(joint.shape):
            moved, nudge = joint.copy(), 1e-6 * joint[cell[0]].sum()
            moved[cell] += nudge
            slopes[cell] = (float(self.function(moved)) - here) / nudge
        return slopes
