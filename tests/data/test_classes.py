"""Which labels are classes, from the counts of what was typed."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from reading import read_training

import everyclass
from everyclass import InputError
from everyclass.data.classes import ClassFinder
from everyclass.settings import DataSettings

ORDERS = {"ok": 170, "fraud": 30, "": 1200}
LABELED = {"ok": 170, "fraud": 30}


def sizes(counts, in_sheets=(), **settings):
    finder = ClassFinder.of(DataSettings(**settings), "the column")
    counts, in_sheets = Counter(counts), Counter(in_sheets)
    return finder.find(counts, in_sheets).sizes(counts + in_sheets)


def frame(labels):
    return pd.DataFrame({"x": np.arange(len(labels)) / 2, "label": labels})


@pytest.mark.parametrize(
    "word",
    [
        *["?", "???", "unsure", "unsure?", "Not sure", "don’t know", "N/A", "N.A.", "NA"],
        *["unknown", "-", "#REF!", "(blank)", "\\N"],
    ],
)
@pytest.mark.parametrize("others", [ORDERS, LABELED])
def test_a_few_non_answers_are_unlabeled(word, others):
    assert sizes(others | {word: 4}) == sizes(others, {word: 4}) == LABELED
    assert sizes(others | {word: 4}, classes="ok,fraud") == LABELED
    assert sizes(others | {word: 4}, classes=["ok", "fraud", word])[word] == 4


def test_a_common_word_is_a_class_beside_empty_cells_and_a_question_mark_never():
    counts = ORDERS | {"None": 60, "?": 60, "-1": 60}
    assert sizes(counts) == LABELED | {"None": 60, "-1": 60}


@pytest.mark.parametrize("mark", ["NA", "n.a.", "-1", "-999", "-1.0", "?", "null", "unlabeled"])
def test_a_mark_where_no_cell_is_empty_stops(mark):
    counts = {"0": 170, "1": 30, mark: 800}
    with pytest.raises(InputError, match=r"\(800 rows.*--unlabeled-mark .*--classes"):
        sizes(counts)
    with pytest.raises(InputError, match="not among --classes"):
        sizes({"0": 170, "1": 30, "NA": 800}, classes="0,1")
    assert sizes(counts, unlabeled_mark=mark) == {"0": 170, "1": 30}
    assert sorted(sizes(counts, classes=list(counts)).values()) == [30, 170, 800]


@pytest.mark.parametrize("names", [["-1", "1"], ["-1", "+1"], ["-2", "-1", "0"], ["-", "+"]])
def test_signs_are_classes(names):
    assert set(sizes(dict.fromkeys(names, 50))) == set(names)


@pytest.mark.parametrize("slip", ["fruad", "frad", "fraudd", "Freud", "frauds", "fraud?"])
def test_a_near_spelling_stops(slip):
    for in_data, in_sheets in (ORDERS | {slip: 4}, {}), (ORDERS, {slip: 4}):
        with pytest.raises(InputError, match=r"\(4 rows.*slip for 'fraud'.*--classes"):
            sizes(in_data, in_sheets)
        assert sizes(in_data, in_sheets, classes=f"ok, fraud, {slip}")[slip] == 4


@pytest.mark.parametrize(
    "counts",
    [
        {"charge": 150, "change": 40},
        {"charge": 4, "change": 3},
        {"type A": 90, "type B": 2, "ME1": 50, "ME2": 1, "cat": 30, "car": 1},
        {"C": 90, "C++": 2, "C#": 1, "A": 50, "A+": 1, "R&D": 9, "a|x": 9, "a|y": 9, "b|x": 9},
        {"信用卡申请": 90, "信用卡申诉": 1},
        {"time": 9, "timer": 1} | {f"intent {number}": 4 for number in range(30)},
        {"Spruce/Fir": 9, "Washington, DC": 9, "Washington": 9, "damp soil": 9, "soil": 9},
    ],
)
def test_classes_that_merely_look_alike_stay(counts):
    assert sizes(counts) == counts


def test_a_few_in_another_case_join_the_many_and_two_common_ones_stop():
    assert sizes(ORDERS | {"Fraud": 3, "FRAUD.": 1}) == {"ok": 170, "fraud": 34}
    assert sizes({"card_arrival": 9, "card arrival": 1, "b": 5}) == {"card_arrival": 10, "b": 5}
    assert sizes({"TRUE": 20, "true": 20, "false": 5}) == {"TRUE": 40, "false": 5}
    assert sizes(ORDERS, {"Fraud": 50}) == {"ok": 170, "fraud": 80}
    both = ORDERS | {"Fraud": 25}
    with pytest.raises(InputError, match=r"'fraud' \(30 rows.*'Fraud' \(25 rows.*--classes"):
        sizes(both)
    assert sizes(both, classes="ok,fraud") == {"ok": 170, "fraud": 55}
    assert sizes(both, classes="ok,fraud,Fraud") == LABELED | {"Fraud": 25}


def test_tags_that_never_stand_alone_stop():
    with pytest.raises(InputError, match="one class a row"):
        sizes(dict.fromkeys(["a, b", "b, c", "c, d", "d, e", "b, d"], 9))


@pytest.mark.parametrize(
    "cell", ["4,27", "4; 27", "4|27", "4 27", "27/4", "4 & 27", "4 or 27", "[4, 9]", "['a', 'b']"]
)
def test_several_tags_in_a_cell_stop(cell):
    counts = {"4": 20, "27": 20, cell: 3}
    with pytest.raises(InputError, match="one class a row"):
        sizes(counts)
    assert sizes(counts, classes=f'4,27,"{cell}"') == counts


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"classes": "ok,fruad"}, r"'fraud' \(30 rows.*not among --classes. Did you mean 'fruad'"),
        ({"classes": "ok fraud"}, "names 1 class"),
        ({"classes": ["ok", "fraud", -1], "unlabeled_mark": -1}, "both name"),
    ],
)
def test_a_wrong_list_of_classes_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        sizes(ORDERS, **settings)


def test_rows_are_read_as_the_classes_were_found():
    plan, rows = read_training(frame([1.0, 2.0] * 10 + ["?"]).astype({"label": str}))
    assert plan.classes == ("1", "2") and rows.labels[-1] == -1
    plan, rows = read_training(frame(["ok", "fraud"] * 10 + ["Fraud", "unsure"]))
    assert plan.classes == ("fraud", "ok") and rows.labels[-2:].tolist() == [0, -1]
    assert "'unsure' (1 row) as unlabeled" in rows.notes[0] and "read as 'fraud'" in rows.notes[1]
    assert read_training(frame([-1, 0, 1]), classes=[-1, 0, 1])[0].typed_classes == (-1, 0, 1)


@pytest.mark.usefixtures("no_trade_off")
def test_a_listed_class_without_a_label_withholds_met_on_accuracy():
    rows = frame(["low"] * 100 + ["high"] * 100)
    goal = {"learner": "linear", "require": "accuracy>=0.8"}
    assert everyclass.fit(rows, **goal).report["requirements"][0]["verdict"] == "met"
    report = everyclass.fit(rows, classes="low,high,other", **goal).report
    assert report["requirements"][0]["verdict"] == "cannot tell"
    assert any("No row is labeled 'other'" in warning for warning in report["warnings"])
