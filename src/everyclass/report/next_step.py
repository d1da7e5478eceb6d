"""The one sentence that a report opens with: ship it, do not, or what to do next."""

from __future__ import annotations

import shlex
from typing import NamedTuple

from everyclass.evaluate.findings import SKIPPED
from everyclass.evaluate.judge import FEW_ROWS
from everyclass.evaluate.schema import CANNOT_TELL, MET, NOT_MET, Judgement, Report, Verdict
from everyclass.report import wording

_SUGGEST = "everyclass suggest MODEL POOL -n 50 --out next.csv"
_AUDIT = "everyclass audit MODEL POOL -n {} --out audit.csv"
_LEAST_AUDIT, _SMALL_POOL = 200, 500


class NextStep(NamedTuple):
    """The sentence is `lead` and `rest`, and `command` is what it says to run."""

    verdict: Verdict
    lead: str
    rest: str
    command: str = ""

    def __str__(self) -> str:
        return f"{self.lead}: {self.rest}{': ' if self.command else '.'}{self.command}"


def judgements(record: Report) -> list[Judgement]:
    """A test file's verdicts count beside the fit's own."""
    return record["requirements"] + (record["test"]["requirements"] if "test" in record else [])


def next_step(record: Report, model: str = "MODEL", in_project: bool = False) -> NextStep:
    """Its command names `model`. A project draws its own rows: those of another sheet would not
    measure it.
    """
    step = _step(record)
    if in_project and step.command.startswith(("everyclass sample", "everyclass suggest")):
        step = step._replace(command="everyclass label MODEL")
    return step._replace(command=step.command.replace("MODEL", shlex.quote(model), 1))


def _step(record: Report) -> NextStep:
    judged = judgements(record)
    if not judged:
        return _without_requirements(record)
    if failed := [one for one in judged if one["verdict"] == NOT_MET]:
        return NextStep(
            NOT_MET,
            "Do not ship it",
            f"{_subject(failed)} not met, so loosen the bound or label the rows that help most",
            _SUGGEST,
        )
    if still_open := [one for one in judged if one["verdict"] == CANNOT_TELL]:
        return _not_yet(record, still_open)
    pool = record["audit"]["pool"] if "audit" in record else 0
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


def _sample(record: Report) -> str:
    """Only random rows narrow an interval. A seed that was used before would draw the same ones."""
    measuring = sum(entry["n"] for entry in record["per_class"].values())
    return f"everyclass sample POOL -n 100 --seed {measuring} --out more.csv"


def _tune(record: Report, goal: str) -> str:
    return f"everyclass tune MODEL {goal}{' --val VAL' * ('tuned_on_val' in record)} --out NEW"


def _subject(entries: list[Judgement]) -> str:
    others = len({one["rule"] for one in entries}) - 1
    return f"{entries[0]['rule']} {f'and {others:,} more are' if others else 'is'}"


def _not_yet(record: Report, entries: list[Judgement]) -> NextStep:
    def step(rest: str, command: str = "") -> NextStep:
        return NextStep(CANNOT_TELL, "Do not ship it yet", rest, command)

    if withheld := [one for one in entries if "reason" in one]:
        reason = withheld[0]["reason"].rstrip(".")
        doubts_pool = any(
            one.get("stray") and one["kind"] != SKIPPED and one["cause"] in reason
            for one in record.get("checks", ())
        )
        command = _AUDIT.format(_LEAST_AUDIT) if doubts_pool else ""
        return step(f"{_subject(withheld)} not proven. {reason}", command)
    margin = wording.margin(record["assurance"]) if "assurance" in record else None
    unproven = f"{_subject(entries)} {'likely to hold but ' * (margin == 'likely')}not proven"
    if margin is None and (binding := [one for one in entries if one.get("binds")]):
        rest = f"{_subject(binding)} not proven, as the rule sits on the bound, so leave a margin"
        return step(rest, _tune(record, "--assure"))
    if margin == "none":
        rest = "out of reach with these labels, so loosen the bound or label random rows"
        return step(f"{_subject(entries)} {rest}", _sample(record))
    if countable := [one for one in entries if "to_settle" in one and one["to_settle"]["labels"]]:
        if size := max(one["to_settle"].get("audit") or 0 for one in countable):
            rest = "a larger audit is likely to settle it"
            return step(f"{unproven}, and {rest}", _AUDIT.format(size))
        most = max(countable, key=lambda one: one["to_settle"]["labels"] or 0)
        rest = f"about {wording.more_labels(most)} would settle it, or maybe fewer in an audit"
        return step(f"{unproven}, and {rest}", _AUDIT.format(_LEAST_AUDIT))
    if margin == "likely":
        return step(f"{unproven}, so loosen the bound or label random rows", _sample(record))
    unproven += ", and too near the bound for more labels to settle it"
    if margin is None and "training" in record:
        return step(f"{unproven}, so leave a margin", _tune(record, "--assure"))
    return step(f"{unproven}, so loosen the bound, or tune the model for a stricter one")


def _without_requirements(record: Report) -> NextStep:
    weakest = wording.worst_first(record)[0]
    entry = record["per_class"][weakest]
    if scarce := [name for name, one in record["per_class"].items() if one["n"] < FEW_ROWS]:
        who = f"{len(scarce):,} classes" if scarce[1:] else repr(scarce[0])
        rest = f"fewer than {FEW_ROWS} rows measure {who}, so label more random rows"
        return NextStep(CANNOT_TELL, "Too early to decide", rest, _sample(record))
    low, _ = entry["recall_interval"] or (0, 1)
    floor = int(low * 20) / 20
    return NextStep(
        CANNOT_TELL,
        "Say what is good enough",
        f"the model finds {wording.percent(entry['recall'], 0)} of its weakest class, {weakest!r}, "
        "and a verdict needs a requirement, as in",
        _tune(record, f"--require 'recall[*]>={max(floor, 0.05):g}'"),
    )
