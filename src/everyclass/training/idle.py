"""Warnings for what a user asked for that this fit has no use for."""

from __future__ import annotations

from everyclass.training.settings import Settings

_OF_PSEUDO_LABELS = (
    *("mask", "threshold", "temperature", "unlabeled_weight", "unlabeled_batch_size"),
    *("augment", "translator"),
)


def idle_warnings(settings: Settings, has_pool: bool, states_goal: bool) -> list[str]:
    """These are no errors, so that one command line can be tried with several methods."""
    how, method = settings.how, f"--method {settings.method}"
    reasons: dict[str, tuple[str, ...]] = {}
    if how.mask is None:
        reasons[f"{method} makes no pseudo-labels"] = _OF_PSEUDO_LABELS
    elif not has_pool:
        reasons["there are no unlabeled rows"] = _OF_PSEUDO_LABELS
    elif how.gain != "goal":
        reasons[f"under the gain of {method} both masks keep the same rows"] = ("mask",)
    if how.gain != "goal" or not settings.has_network:
        reasons["no network is trained under the goal's gain"] = ("steering", "multiplier_step")
    warnings = [
        f"No effect, since {reason}: {flags}."
        for reason, names in reasons.items()
        if (flags := settings.stated(names))
    ]
    if how.gain == "plain" and how.mask and not has_pool:
        warnings.append(f"There are no unlabeled rows, so {method} trains as --method erm does.")
    if states_goal and how.gain != "goal" and not how.tunes_rule:
        warnings.append(f"{method} trains for no goal. The goal is only reported on.")
    return warnings
