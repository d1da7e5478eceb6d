"""The one sentence that a report opens with: ship it, do not, or what to do next."""

from __future__ import annotations

from typing import NamedTuple

from everyclass.report import wording
from everyclass.report.verdicts import CANNOT_TELL, FEW_ROWS, MET, NOT_MET
from everyclass.report.wording import Record

_SUGGEST = "everyclass suggest MODEL POOL -n 50 --out next.csv"
_AUDIT = "everyclass audit MODEL POOL -n {} --out audit.csv"
_LEAST_AUDIT, _SMALL_POOL = 200, 500


class NextStep(NamedTuple):
    """The sentence is `lead` and `rest`, and `command` is what it says to run."""

    verdict: str
    lead: str
    rest: str
    command: str = ""

    def __str__(self) -> str:
        return f"{self.lead}: {self.rest}{': ' if self.command else '.'}{self.command}"


def next_step(record: Record) -> NextStep:
    """As for --strict, a test file's verdicts count beside the fit's own."""
    own, tested = record["requirements"], record.get("test", {}).get("requirements", [])
    if not own:
        return _without_requirements(record)
    if failed := [one for one in own + tested if one["verdict"] == NOT_MET]:
        return NextStep(
            NOT_MET,
            "Do not ship it",
            f"{_subject(failed)} not met, so loosen the bound or label the rows that help most",
            _SUGGEST,
        )
    if still_open := [one for one in own + tested if one["verdict"] == CANNOT_TELL]:
        return _not_yet(record, still_open)
    pool = record.get("audit", {}).get("pool", 0)
    where = (
        f" on this pool of {pool:,} rows" + ", which says little of others" * (pool < _SMALL_POOL)
        if pool
        else ""
    )
    return NextStep(
        MET,
        "Ship it",
        f"every requirement is met{where}, and new rows can be watched with",
        "everyclass monitor MODEL NEW",
    )


def _sample(record: Record) -> str:
    """Only random rows narrow an interval. A seed that was used before would draw the same ones."""
    measuring = sum(own["n"] for own in record["per_class"].values())
    return f"everyclass sample POOL -n 100 --seed {measuring} --out more.csv"


def _tune(record: Record, goal: str) -> str:
    return f"everyclass tune MODEL {goal}{' --val VAL' * ('tuned_on_val' in record)} --out NEW"


def _subject(entries: list[Record]) -> str:
    others = len({one["rule"] for one in entries}) - 1
    return f"{entries[0]['rule']} {f'and {others:,} more are' if others else 'is'}"


def _not_yet(record: Record, entries: list[Record]) -> NextStep:
    def step(rest: str, command: str = "") -> NextStep:
        return NextStep(CANNOT_TELL, "Do not ship it yet", rest, command)

    if withheld := [one for one in entries if "reason" in one]:
        reason = withheld[0]["reason"].rstrip(".")
        is_pool = any(
            one.get("stray") and one["cause"] in reason for one in record.get("checks", ())
        )
        return step(
            f"{_subject(withheld)} not proven. {reason}", _AUDIT.format(_LEAST_AUDIT) * is_pool
        )
    unproven = f"{_subject(entries)} not proven"
    if "assurance" not in record and (binding := [one for one in entries if one.get("binds")]):
        return step(
            f"{_subject(binding)} not proven, as the rule sits on the bound, so leave a margin",
            _tune(record, "--assure"),
        )
    if any(one.get("binds") for one in entries):
        return step(
            f"{unproven} with any margin, so loosen the bound or label random rows", _sample(record)
        )
    if countable := [one for one in entries if one.get("to_settle", {}).get("labels")]:
        most = max(countable, key=lambda one: one["to_settle"]["labels"])
        if size := max(one["to_settle"].get("audit", 0) for one in countable):
            return step(
                f"{unproven}, and a larger audit is likely to settle it", _AUDIT.format(size)
            )
        rest = f"about {wording.more_labels(most)} would settle it, or maybe fewer in an audit"
        return step(f"{unproven}, and {rest}", _AUDIT.format(_LEAST_AUDIT))
    return step(
        f"{unproven}, and too near the bound for more labels to settle it, so leave a margin",
        _tune(record, "--assure"),
    )


def _without_requirements(record: Record) -> NextStep:
    weakest = wording.worst_first(record)[0]
    entry = record["per_class"][weakest]
    if scarce := [name for name, own in record["per_class"].items() if own["n"] < FEW_ROWS]:
        who = f"{len(scarce):,} classes" if scarce[1:] else repr(scarce[0])
        rest = f"fewer than {FEW_ROWS} rows measure {who}, so label more random rows"
        return NextStep(CANNOT_TELL, "Too early to decide", rest, _sample(record))
    floor = int(entry["recall_interval"][0] * 20) / 20
    return NextStep(
        CANNOT_TELL,
        "Say what is good enough",
        f"the model finds {wording.percent(entry['recall'], 0)} of its weakest class, {weakest!r}, "
        "and a verdict needs a requirement, as in",
        _tune(record, f"--require 'recall[*]>={max(floor, 0.05):g}'"),
    )
