import pytest

from everyclass.report.withholding import withhold


def judged(rule, end, **size):
    """A fifth of the rows are sick, and a fifth are predicted so."""
    is_floor = ">" in rule
    value, interval = (end + 0.02, [end, 1]) if is_floor else (end - 0.02, [0, end])
    record = {
        "classes": ["well", "sick"],
        "class_mix": {"well": 0.8, "sick": 0.2},
        "per_class": {"well": {"coverage": 0.8}, "sick": {"coverage": 0.2}},
        "requirements": [{"rule": rule, "value": value, "interval": interval, "verdict": "met"}],
        "checks": [{"cause": "Why.", "remedy": "How.", **size}],
    }
    withhold(record)
    return record["requirements"][0]


@pytest.mark.parametrize(
    ("figure", "size", "falls_to"),
    [
        ("recall[sick]", {"stray": 0.2}, 0.9 * 0.16 / 0.36),
        ("recall[sick]", {"stray": 0.2, "resemble": {"sick": 1.0}}, 0.9),
        ("precision[sick]", {"stray": 0.2, "resemble": {"sick": 1.0}}, 0.9 * 0.16 / 0.36),
        ("recall[sick]", {"leak": {"sick": 0.5}}, 0.45),
        ("recall[well]", {"leak": {"sick": 0.5}}, 0.9),
        ("recall[@tail]", {"leak": {"sick": 0.5}}, 0.45),
        ("precision[sick]", {"leak": {"well": 0.25}}, 0.45),
        ("recall[sick]", {"worth": {"sick": 1 / 16}}, 0.84),
        ("accuracy", {"stray": 0.2}, 0.72),
        ("answered", {"stray": 0.2}, 0.72),
    ],
)
def test_met_is_withheld_only_within_the_findings_reach(figure, size, falls_to):
    assert judged(f"{figure}>={falls_to - 0.005}", 0.9, **size)["verdict"] == "met"
    entry = judged(f"{figure}>={falls_to + 0.005}", 0.9, **size)
    assert entry["verdict"] == "cannot tell" and entry["reason"] == "Why. How."
    assert entry["to_settle"]["labels"] is None


def test_a_cap_is_pushed_upward():
    assert judged("coverage[sick]<=0.3", 0.2, stray=0.1)["verdict"] == "met"
    assert judged("coverage[sick]<=0.3", 0.2, stray=0.2)["verdict"] == "cannot tell"
