"""Withhold `met` where a finding of the checks could move the figure past its bound.

It reads the record alone, so that it also judges a rule that was tuned later. A finding has a
`cause` and a `remedy`, and its size in any of these keys:

    stray        the share of new rows that the labels say nothing about. All may be errors
    of_no_class  whether those are known to be of no class of the model's, and so in no recall
    resemble     for each class, the share of the stray rows that look like it
    leak         for each class, the share of its rows that may be right only through a twin
    worth        for each class, the share of an independent row that each of its rows is
"""

from __future__ import annotations

import re

from everyclass.evaluate.schema import CANNOT_TELL, MET
from everyclass.report.wording import Record

_RULE = re.compile(r"([\w-]+)(?:\[(.*)\])?([<>])=(\S+)", re.DOTALL)


def withhold(record: Record) -> None:
    """Changes the record's requirements in place. Calling it again changes nothing more."""
    for entry in record["requirements"]:
        if entry["verdict"] != MET:
            continue
        match = _RULE.fullmatch(entry["rule"])
        assert match is not None
        measure, subject, side, bound = match.groups()
        # A mean over classes moves no further than the class that moves most.
        names = [subject] if subject in record["classes"] else record["classes"]
        value, end = entry["value"], entry["interval"][side == "<"]
        reasons = []
        for finding in record.get("checks", ()):
            worth = min(finding.get("worth", {}).get(name, 1.0) for name in names)
            at_risk = max(_at_risk(finding, record, measure, name) for name in names)
            reach = end + (end - value) * (worth**-0.5 - 1)
            reach += at_risk * ((side == "<") - reach)
            if reach > float(bound) if side == "<" else max(reach, 0) < float(bound):
                reasons.append(told(finding))
        if reasons and not _is_counted_on_pool(record, measure):
            wanted = {"class": subject if subject in record["classes"] else None, "labels": None}
            entry.update(verdict=CANNOT_TELL, reason=" ".join(reasons), to_settle=wanted)


def told(finding: Record) -> str:
    return f"{finding['cause']} {finding['remedy']}"


def _is_counted_on_pool(record: Record, measure: str) -> bool:
    """Such a coverage owes nothing to the labels."""
    pool = record.get("pool", {})
    is_whole = pool.get("used") and not pool.get("foreign")
    return bool(measure == "coverage" and is_whole and pool["mix"] == record["class_mix"])


def _mix(record: Record) -> dict[str, float]:
    """An evaluation is under the class mix of its own rows."""
    if "class_mix" in record:
        return dict(record["class_mix"])
    sizes = {name: max(own["n"], 1e-9) for name, own in record["per_class"].items()}
    total = sum(sizes.values())
    return {name: size / total for name, size in sizes.items()}


def _at_risk(finding: Record, record: Record, measure: str, name: str) -> float:
    """The share of the rows behind a figure that could turn out the other way."""
    mix, leak, stray = _mix(record), finding.get("leak", {}), finding.get("stray", 0.0)
    leaked = sum(mix[one] * share for one, share in leak.items())
    alike = finding.get("resemble", {}).get(name)
    # The class mix was estimated as if no row were stray, so they may be what changed it.
    labels = record.get("training", {}).get("labels", mix)
    as_labeled = labels[name] / sum(labels.values()) if stray else mix[name]
    if measure == "recall":
        missed = 0.0 if finding.get("of_no_class") else stray * (1 - (alike or 0.0))
        return leak.get(name, 0.0) + missed / max(
            missed + (1 - stray) * min(mix[name], as_labeled), 1e-12
        )
    if measure == "precision":
        # The tuned rule may give a class more of them than look like it.
        wrong = stray * (1 if alike is None else min(2 * alike + 0.05, 1))
        wrong += max(mix[name] - as_labeled, 0)
        coverage = (record["per_class"][name]["coverage"] or 0.0) * min(as_labeled / mix[name], 1)
        alarms = wrong + leaked - mix[name] * leak.get(name, 0.0)
        return min((wrong + leaked) / max(alarms + (1 - stray) * coverage, 1e-12), 1.0)
    answered = record.get("answered", {}).get("value") if measure == "accuracy" else None
    return min((stray + leaked) / (answered or 1.0), 1.0)
