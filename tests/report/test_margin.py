import pytest

from everyclass.report import page, terminal, wording

WITHOUT = {"value": 0.95, "interval": [0.9, 1], "n": 140}


@pytest.fixture
def record(record_of):
    """A recall of 0.8 on 40 rows, which leaves its floor open."""
    return record_of([[90, 10], [8, 32]], ["a", "b"], require="recall[b]>=0.75")


@pytest.mark.parametrize(
    ("margin", "remark", "step"),
    [
        ("likely", "about nine times in ten", "is likely to hold but not proven"),
        ("none", "no margin is enough", "is out of reach with these labels"),
        (None, "no margin is enough", "is out of reach with these labels"),  # of format 2
    ],
)
def test_the_margin_is_told_and_assure_is_not_advised(record, margin, remark, step):
    record["assurance"] = {"reached": False, "without": WITHOUT, "cost": 0.15}
    record["assurance"] |= {"margin": margin} if margin else {}
    for text in (terminal.as_text(record), page.as_page(record).decode()):
        assert remark in text and step in text and "from 95.0% to 80.0%" in text
        assert "--assure" not in text


def test_a_rule_with_no_margin_is_pointed_to_one(record):
    record["requirements"][0]["binds"] = True
    assert terminal.as_text(record).endswith("everyclass tune MODEL --assure --out NEW")


@pytest.mark.parametrize(("bounds", "is_shown"), [((), False), ((0.75,), False), ((0.6,), True)])
def test_a_trade_off_is_shown_only_with_another_bound(record, bounds, is_shown):
    point = {"rule": "recall[b]>=0.75", "objective": 0.8, "value": 0.8, "moves_with": 0}
    point |= {"interval": [0.7, 0.9], "value_interval": [0.7, 0.9]}
    record["trade_off"] = [point | {"bound": bound} for bound in bounds]
    for text in (terminal.as_text(record), page.as_page(record).decode()):
        assert ("another bound" in text) == is_shown


def test_a_share_answered_that_was_counted_on_the_pool_says_so(record):
    record |= {"training": {}, "measured_on": "held-out rows", "answered": {"n": 3000}}
    assert wording.measured_on(record, "rows") == (
        "140 held-out rows, and the share answered on 3,000 unlabeled"
    )
