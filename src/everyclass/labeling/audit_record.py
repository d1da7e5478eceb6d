"""From a filled audit to the record of the whole pool."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from everyclass.data.dataset import Dataset, RowEncoder, fingerprints, sampling_in
from everyclass.data.labels import UNKNOWN
from everyclass.data.scoring import AUDIT
from everyclass.data.sheets import number_column
from everyclass.errors import InputError, counted, quoted
from everyclass.goals import metrics
from everyclass.goals.decision import decide
from everyclass.goals.goal import Goal
from everyclass.goals.intervals import Interval
from everyclass.goals.requirements import Requirement
from everyclass.io.cells import as_text, canonical, texts_at
from everyclass.io.spelling import Spelling
from everyclass.io.table import Chunk, Table
from everyclass.labeling.audit import LIKELY, SIZES, Ticket, chance_to_settle, identity
from everyclass.labeling.audit_intervals import PoolIntervals, Sample, may_hold
from everyclass.labeling.strata import MIXED
from everyclass.model import Fitted, require_subgroups
from everyclass.model.classifier import GOAL
from everyclass.report.record import UNSEEN_SUBGROUP, Evaluation, Outcomes, evaluate
from everyclass.report.verdicts import CANNOT_TELL, MET, NOT_MET
from everyclass.report.wording import Record
from everyclass.settings import ReadOptions

# A spreadsheet rounds long numbers, which can move a row over a boundary. It cannot move many.
_MOST_CHANGED = 0.2
_RESTORE = "Copy the labels into the sheet as `everyclass audit` wrote it."


def evaluate_audit(model: Fitted, table: Table, label_at: int, options: ReadOptions) -> Evaluation:
    data, tickets = _read(model, table, label_at, options)
    rows, labeled = _labeled_once(data, tickets, table)
    outcomes, first, drawn = _outcomes(model, rows), labeled[0], list(filter(None, tickets))
    sample = _sample(drawn, labeled, outcomes, model.goal)
    notes, warnings = table.remarks.notes, table.remarks.new_warnings()
    if first.model == identity(model):
        sample = _as_predicted(sample, labeled, table)
    else:
        _refuse_if_trained_on(model, rows, table)
        sample = sample.of_rule(sample.predictions, model.goal.abstains)
        warnings.append(
            "The audit was drawn for another model, so its intervals are wider. If its result led "
            "to this model, this is another try, and only a new audit rules out a `met` by luck."
        )
    if first.seed:
        warnings.append(
            f"The audit was drawn with --seed {first.seed}. If it is not this model's first, it is "
            "another try: a `met` after a `cannot tell` is less sure than 95%."
        )
    if (empty := len({one.row for one in drawn}) - len(labeled)) > 0:
        warnings.append(
            f"The audit has {counted(empty, 'row')} without a label, which the others stand in "
            "for. If rows were skipped for being hard, the figures are too good."
        )
    if unlabeled := int(sample.sizes[sample.labels == 0].sum()):
        warnings.append(
            f"No label stands for {unlabeled:,} of the pool's rows. The values leave them out, and "
            "the intervals allow for anything there. Label more of the audit."
        )
    record = record_of(model.goal, sample, outcomes, model.plan.subgroups)
    record.update(rows=data.row_counts, notes=notes, warnings=warnings + record["warnings"])
    return record


def _read(
    model: Fitted, table: Table, label_at: int, options: ReadOptions
) -> tuple[Dataset, list[Ticket | None]]:
    """Every usable row with its ticket. A class that the model lacks has the code past its last."""
    plan, parts, tickets = model.plan, [], list[Ticket | None]()
    spelling = Spelling(table, options, plan.decimal, plan.date_order)
    encoder, rejected = RowEncoder(plan, spelling, sampling=sampling_in(plan, table)), 0
    for chunk in table.chunks():
        table.report_faults(chunk, "are left out")
        rows, faults = encoder.encode(chunk, label_at)
        is_usable, is_unknown = replace(chunk, faults=faults).sound(), rows.labels == UNKNOWN
        table.remarks.flag(
            "rows of a class that was not in training count against precision and accuracy.",
            chunk.lines[is_unknown],
            texts_at(chunk.columns[label_at], is_unknown),
        )
        rows.labels[is_unknown], rejected = len(plan.classes), rejected + len(faults)
        parts.append(rows.take(is_usable))
        tickets += _tickets(table, chunk.select(is_usable), parts[-1].labels >= 0)
    if not any((part.labels >= 0).any() for part in parts):
        raise InputError(
            f"There is no labeled row in the audit {table.source}. Fill in its column "
            f"{quoted(table.names[label_at])}, or give the file that the labels were saved to."
        )
    if len(audits := {(one.model, one.audit, one.seed, one.pool) for one in tickets if one}) > 1:
        raise InputError(
            f"{table.source} has rows of {len(audits)} audits, whose chances do not add up. "
            "Evaluate each by itself, or draw one larger audit."
        )
    return replace(Dataset.joined(parts), rejected=rejected), tickets


def _tickets(table: Table, chunk: Chunk, is_labeled: np.ndarray) -> Iterator[Ticket | None]:
    number = number_column(table)
    cells, numbers = (
        as_text(chunk.columns[table.names.index(name)]).fill_null("").to_pylist()
        for name in (AUDIT, number or AUDIT)
    )
    for line, cell, row, has_label in zip(chunk.lines, cells, numbers, is_labeled, strict=True):
        ticket, place = Ticket.read(cell), f"{table.remarks.place(line)}: column {AUDIT!r}"
        if ticket is None and has_label:
            raise InputError(
                f"{place} has {quoted(cell) if cell else 'an empty cell'}, so the row's chance of "
                "being drawn is unknown. Restore that cell, or remove a row that was not drawn."
            )
        if ticket and number and str(ticket.row) not in (canonical(row), re.sub(r"\D", "", row)):
            raise InputError(
                f"{place} is that of row {ticket.row}, but {number!r} is {quoted(row)}, as after "
                f"sorting only some columns. {_RESTORE}"
            )
        yield ticket


def _labeled_once(
    data: Dataset, tickets: list[Ticket | None], table: Table
) -> tuple[Dataset, list[Ticket]]:
    """In the pool's order, so that the sheet's changes nothing."""
    found: dict[int, tuple[int, Ticket]] = {}
    for at, (label, ticket) in enumerate(zip(data.labels, tickets, strict=True)):
        if (
            ticket
            and label >= 0
            and data.labels[found.setdefault(ticket.row, (at, ticket))[0]] != label
        ):
            raise InputError(
                f"{table.source} has row {ticket.row} of the pool twice, with different labels. "
                "Keep one of the two."
            )
    places, labeled = zip(*(found[row] for row in sorted(found)), strict=True)
    return data.take(np.array(places)), list(labeled)


def _outcomes(model: Fitted, rows: Dataset) -> Outcomes:
    require_subgroups(model.plan, model.goal, rows, "audit")
    codes, probabilities = model.classifier.predict(rows.inputs, rows.subgroups, may_abstain=True)
    rules = model.classifier.rules
    others = {n: decide(probabilities, rules[n], rows.subgroups) for n in rules if n != GOAL}
    return Outcomes(rows.labels, codes, rows.subgroups, weights=rows.weights, **others)


def _sample(tickets: list[Ticket], labeled: list[Ticket], outcomes: Outcomes, goal: Goal) -> Sample:
    """The last stratum is all those of which the sheet has no row left."""
    strata = sorted({(one.stratum, one.size, one.prediction) for one in tickets})
    numbers, sizes, predicted = np.array(strata).T
    holding = (may_hold(one, len(goal.classes), goal.abstains) for one in (predicted, np.r_[MIXED]))
    sample = Sample(
        np.r_[sizes, tickets[0].pool - sizes.sum()],
        np.vstack(list(holding)),
        np.searchsorted(numbers, [one.stratum for one in labeled]),
        outcomes.labels,
        outcomes.decisions,
        np.ones(len(labeled)) if outcomes.weights is None else outcomes.weights,
    )
    if len(set(numbers)) < len(numbers) or (sample.labels > sample.sizes).any():
        raise InputError(f"The cells of column {AUDIT!r} contradict each other. {_RESTORE}")
    return sample


def _as_predicted(sample: Sample, labeled: list[Ticket], table: Table) -> Sample:
    """The predictions on the pool count, and not those on the sheet's copy of a row."""
    known = np.array([one.prediction for one in labeled])
    predictions = np.where(known == MIXED, sample.predictions, known)
    changed = int((predictions != sample.predictions).sum())
    if changed > _MOST_CHANGED * len(known) + 1 or not sample.may_hold.any(axis=1).all():
        raise InputError(
            f"{counted(changed, 'row')} of {table.source} no longer get the prediction that they "
            f"were drawn by, so their cells have changed. {_RESTORE}"
        )
    return replace(sample, predictions=predictions)


def _refuse_if_trained_on(model: Fitted, rows: Dataset, table: Table) -> None:
    if count := int(np.isin(fingerprints(rows.identity), model.trained_on).sum()):
        raise InputError(
            f"The model was trained on {counted(count, 'row')} of the audit {table.source}, which "
            "therefore no longer measures it. Draw a new one with `everyclass audit`."
        )


def record_of(
    goal: Goal, sample: Sample, outcomes: Outcomes, subgroup_names: Sequence[str] = ()
) -> Evaluation:
    """The weighted record, with the intervals and verdicts that the strata allow."""
    weights = sample.weights * sample.stands_for
    outcomes = replace(outcomes, decisions=sample.predictions, weights=weights, groups=None)
    record = evaluate(goal, outcomes, subgroup_names)
    names = [*subgroup_names, UNSEEN_SUBGROUP]
    codes = np.zeros(len(weights)) if outcomes.subgroups is None else outcomes.subgroups
    subgroups = {
        name: codes % len(names) == names.index(name) for name in record.get("subgroups", ())
    }
    parts = list(subgroups.values()) if goal.n_subgroups > 1 else []
    intervals = _restate(record, goal, sample, parts)
    if outcomes.ordinary is not None:
        _restate(record["ordinary"], goal, sample.of_rule(outcomes.ordinary, False), parts)
    before = outcomes.ordinary if outcomes.shared is None else outcomes.shared
    for name, rows in subgroups.items():
        _restate(entry := record["subgroups"][name], goal, sample.within(rows))
        if before is not None:
            _restate(entry["before"], goal, sample.of_rule(before, goal.abstains).within(rows))
    for requirement, entry in zip(goal.requirements, record["requirements"], strict=True):
        _judge(entry, requirement, intervals, sample)
    record["measured_on"] = f"audited rows, which stand for the pool's {sample.sizes.sum():,}"
    record["audit"] = {
        "pool": int(sample.sizes.sum()),
        "labeled": len(weights),
        "strata": int((sample.sizes > 0).sum()),
    }
    del record["sampling"]
    return record


def _restate(
    record: Record, goal: Goal, sample: Sample, subgroups: Sequence[np.ndarray] = ()
) -> PoolIntervals:
    """With `subgroups`, the objective is the worst recall in any of them."""
    intervals, everyone = PoolIntervals(sample), np.arange(sample.n_classes)
    worst = metrics.Worst(everyone[None])
    figures = {
        "objective": worst if goal.n_subgroups > 1 else goal.metric,
        "mean_recall": metrics.PowerMean(everyone >= 0),
        "accuracy": metrics.Accuracy(),
        "answered": metrics.Answered(),
        "worst_recall": worst,
    }
    for name, metric in figures.items():
        if metric is not None and record.get(name, {}).get("value") is not None:
            _set(record[name], "value", "interval", intervals.of(metric))
    if subgroups and record["objective"]["value"] is not None:
        groups, among = list(everyone[:, None]), len(everyone) * len(subgroups)
        ends = [PoolIntervals(sample.within(rows)).worst(groups, among) for rows in subgroups]
        _set(record["objective"], "value", "interval", tuple(np.min(ends, axis=0).tolist()))
    for code, entry in enumerate(record["per_class"].values()):
        for measure in ("recall", "precision", "coverage", "answered"):
            if entry.get(measure) is not None:
                kind = "answered of class" if measure == "answered" else measure
                _set(entry, measure, f"{measure}_interval", intervals.share(kind, np.array([code])))
    return intervals


def _set(entry: dict[str, Any], value: str, name: str, interval: Interval) -> None:
    low, high = interval
    if high - low < 1e-9:  # counted on the pool, which is right even where a stratum has no label
        entry[value] = low
    entry[name] = [min(low, entry[value]), max(high, entry[value])]


def _judge(
    entry: Record, requirement: Requirement, intervals: PoolIntervals, sample: Sample
) -> None:
    measure, members, bound = requirement.measure, requirement.members, requirement.bound
    is_never_predicted = not intervals.share("coverage", members)[1]
    if measure in ("precision", "accuracy") and is_never_predicted:
        return
    wanted = {"class": entry.pop("to_settle", {}).get("class"), "labels": None}
    entry.pop("reason", None)
    if entry["value"] is None and measure != "coverage":
        reason = f"No labeled row of the audit is of {requirement.subject!r}. Draw a larger one."
        entry.update(verdict=CANNOT_TELL, reason=reason, to_settle=wanted)
        return
    entry["value"] = entry["value"] or 0.0
    _set(entry, "value", "interval", intervals.share(measure, members))
    worst, best = entry["interval"][:: requirement.sign]
    if requirement.sign * (worst - bound) >= 0:
        entry["verdict"] = MET
    elif requirement.sign * (best - bound) < 0:
        entry["verdict"] = NOT_MET
    else:
        more = _to_settle(entry, bound, sample, members[0] if wanted["class"] else None)
        entry.update(verdict=CANNOT_TELL, to_settle=wanted | more)


def _to_settle(entry: Record, bound: float, sample: Sample, code: int | None) -> Record:
    """The size of an audit that is likely to, and how many labels that is more. An interval narrows
    with the square root of the labels, and faster as they near the size of the pool.
    """
    rows, pool = len(sample.truth), int(sample.sizes.sum())
    share = 1.0 if code is None else max((sample.truth == code).sum(), 1) / rows
    for size in sorted({min(size, pool) for size in SIZES if size > rows}):
        error = np.ptp(entry["interval"]) / 4 * np.sqrt((pool / size - 1) / (pool / rows - 1))
        if chance_to_settle(entry, bound, error) >= LIKELY:
            return {"labels": max(round((size - rows) * share), 1), "audit": size}
    return {"labels": None, "audit": None}
