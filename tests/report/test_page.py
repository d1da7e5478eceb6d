import html
import re

import numpy as np
import pytest

from everyclass.goals.metrics import OBJECTIVES
from everyclass.report import page, wording
from everyclass.report.wording import worst_first


def words(content):
    text = content.decode() if isinstance(content, bytes) else content
    text = re.sub(r"<[^>]*>", " ", re.sub(r"<style>.*?</style>", "", text, flags=re.S))
    return " ".join(html.unescape(text).split())


def test_the_answer_comes_first_and_in_words(record_of):
    rules = ["recall[cat]>=0.5", "recall[dog]>=0.9", "coverage[dog]<=0.25"]
    text = words(page.as_page(record_of([[80, 20], [10, 10]], ["cat", "dog"], require=rules)))
    in_order = [
        "Do not ship it: recall[dog]>=0.9 is not met",
        "Goal: Recall of the weakest class 50.0% likely 27.2% to",
        "not met Find at least 90% of the rows of “dog”. Measured: 50.0% (27.2% to 72.8%)",
        "cannot tell Predict “dog” for at most 25% of all rows. Measured: 25.0%",
        "met Find at least 50% of the rows of “cat”",
        "dog 20 rows 50.0% 27–73% 0.0% 33.3%",
        "cat 100 rows 80.0% 71–87% 100.0% 88.9%",
        "answers that are right 83.3%",
        "cat dog 20 of 100 dog cat 10 of 20",
    ]
    assert re.search(".*".join(map(re.escape, in_order)), text), text


def test_a_class_without_rows_has_no_figure(record_of):
    record = record_of([[5, 0, 0], [0, 0, 0], [1, 0, 4]], ["a", "b", "c"], require="recall[b]>=0.5")
    text = words(page.as_page(record))
    assert worst_first(record) == ["c", "a", "b"]
    assert "b 0 rows n/a" in text and "No row measures it." in text
    assert "Warning. Recall cannot be measured for 'b'" in text


def test_a_cost_is_no_percentage(record_of):
    record = record_of([[8, 2], [1, 1]], ["a", "b"], costs=np.array([[0, 2.0], [20, 0]]))
    assert "Goal: Mean cost per row 2 likely" in words(page.as_page(record))


def test_every_objective_has_words_of_its_own():
    titles = {wording.goal(name).title for name in [*OBJECTIVES, "custom"]}
    assert len(titles) == len(OBJECTIVES) + 1
    assert wording.goal("f1[a[{0}]]").title == "F1 score of “a[{0}]”"


@pytest.mark.parametrize(
    ("share", "shown"),
    [(0, "0.0%"), (0.0003, "0.03%"), (0.625, "62.5%"), (0.9999, ">99.9%"), (1, "100.0%")],
)
def test_rounding_never_makes_none_or_all(share, shown):
    assert wording.percent(share) == shown


def test_lines_are_placed_and_named_from_the_history():
    history = [
        {"step": 10, "recall": [0.5, None], "multipliers": [0.5, 0.5, 0]},
        {"step": 30, "recall": [1.0, 0.25], "multipliers": [0.2, 0.8, 2]},
    ]
    record = {
        "classes": ["a", "b"],
        "objective": {"name": "min-recall"},
        "requirements": [{"rule": "precision[b]>=0.5"}],
    }
    recall = page.recall_lines(history, record["classes"])
    assert list(recall.named.items()) == [("b", "300,120.0"), ("a", "0,80.0 300,0.0")]
    multipliers = page.multiplier_lines(history, record)
    assert list(multipliers.named) == ["precision[b]>=0.5", "b", "a"] and multipliers.top == 2


def test_a_fit_fills_every_section(awkward_model):
    text, record = words(page.as_page(awkward_model.report)), awkward_model.report
    for part in (
        "Subgroups",
        "On the test file",
        "Estimated share of unlabeled rows",
        "Pseudo-labels kept",
        "Recall over training",
        "Multipliers over training",
        "Rows: 372 labeled, 300 unlabeled",
        "everyclass 0.",
        *record["notes"],
        *record["warnings"],
    ):
        assert part.replace("\x1b", r"\x1b") in text


def test_a_notebook_gets_a_fragment_that_styles_only_itself(awkward_model):
    shown = awkward_model._repr_html_()
    assert shown == awkward_model.report._repr_html_()
    assert "<html" not in shown and "<script" not in shown
    assert "<script>alert(1)</script>" in words(shown)
    style = re.search(r"<style>(.*)</style>", shown, flags=re.S)[1]
    selectors = re.findall(r"([^{}]+)\{", re.sub(r"\([^()]*\)", "", style))
    assert {one.split()[0] for group in selectors for one in group.split(",")} == {
        ".everyclass",
        "@container",
        "@media",
    }
