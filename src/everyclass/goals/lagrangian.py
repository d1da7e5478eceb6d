"""Former names of what is in `everyclass.csst`."""

from typing import Any

from everyclass.csst import gain
from everyclass.csst.gain import Multipliers
from everyclass.csst.multipliers import DampedRule, PaperRule

__all__ = ["Lagrangian", "Multipliers", "Steering"]


class Steering(DampedRule):
    def update(self, objective: Any, state: Multipliers, measured: Any) -> Multipliers:
        rule = super() if self.trust_per_row else PaperRule(self.step)
        return rule.update(objective, state, measured)


class Lagrangian(gain.Lagrangian):
    def update(self, state: Multipliers, measured: Any, steering: Steering) -> Multipliers:
        return steering.update(self, state, measured)
