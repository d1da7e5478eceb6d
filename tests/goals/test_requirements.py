import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from everyclass import InputError
from everyclass.goals.goal import Goal, state_goal
from everyclass.goals.requirements import check_feasible

CLASSES, SIZES = ("common", "mid", "rare"), np.array([300, 60, 12])


def goal(*require, classes=CLASSES, **more):
    return state_goal(more.pop("objective", None), classes, SIZES, require=require, **more)


@pytest.mark.parametrize(
    ("text", "rules"),
    [
        (" Recall[ rare ] >= 90% ", ["recall[rare]>=0.9"]),
        ("precision[mid]≤,5", ["precision[mid]<=0.5"]),
        ("coverage[*]>=0.1", [f"coverage[{name}]>=0.1" for name in CLASSES]),
        ("recall[@tail]>=1", ["recall[@tail]>=1"]),
    ],
)
def test_spellings(text, rules):
    assert [one.rule for one in goal(text).requirements] == rules


def test_awkward_class_names_survive_storing():
    classes = ("<=50K", "a]>=1", "x,y")
    by_group = {"objective": "min-head-tail-recall", "classes": classes, "tail": "x,y"}
    stated = goal("recall[<=50K]>=0.5", "recall[a]>=1]<=0.7", **by_group)
    loaded = Goal.from_json(stated.to_json(), classes, 0)
    assert [one.members.tolist() for one in loaded.requirements] == [[0], [1]]
    assert loaded.tail.tolist() == [False, False, True]


def test_the_tail_is_the_rarest_tenth_unless_named():
    assert goal().tail.tolist() == [False, False, True]
    assert goal("recall[@tail]>=0.5", tail="mid,rare").tail.tolist() == [False, True, True]
    many = state_goal(None, [str(code) for code in range(25)], np.arange(1, 26))
    assert np.flatnonzero(many.tail).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tail": "rare"}, "--tail is only used by"),
        ({"require": "recall[rrae]>=0.9"}, "Did you mean 'rare'"),
        ({"require": "recal[rare]>=0.9"}, "Did you mean 'recall'"),
        ({"require": "recall[rare]"}, "in quotes"),
        ({"require": "recall[rare]>=90"}, "from 0 to 1"),
        ({"require": "recall[rare]>=nan"}, "from 0 to 1"),
        ({"objective": "minrecall"}, "Did you mean 'min-recall'"),
        ({"objective": "f1[rar]"}, "Did you mean 'rare'"),
        ({"objective": "cost"}, "--costs"),
        ({"objective": "accuracy", "costs": np.eye(3)}, "only used by"),
        ({"objective": "min-subgroup-recall"}, "--subgroup"),
        ({"tail": CLASSES}, "leaves no head"),
    ],
)
def test_mistakes_name_their_remedy(arguments, message):
    with pytest.raises(InputError, match=message):
        state_goal(arguments.pop("objective", None), CLASSES, SIZES, **arguments)


@pytest.mark.parametrize(
    ("rules", "mix", "message"),
    [
        (["coverage[*]>=0.4"], None, "sum to 1.2"),
        (["coverage[*]<=0.3"], None, "sum to 0.9"),
        (["recall[mid]>=0.8", "recall[rare]>=0.5", "recall[mid]<=0.7"], None, r"0.8, recall\[mid"),
        (["recall[rare]<=0.5", "recall[@tail]>=0.6"], None, "No value"),
        (["recall[common]>=0.9", "coverage[common]<=0.5"], SIZES / 372, "class mix"),
        (["precision[rare]>=0.9", "coverage[rare]>=0.2"], SIZES / 372, "class mix"),
        (["recall[common]>=0.9", "coverage[rare]>=0.5"], SIZES / 372, "class mix"),
    ],
)
def test_requirements_that_cannot_hold_together(rules, mix, message):
    with pytest.raises(InputError, match=message):
        check_feasible(goal(*rules).requirements, 3, mix)


@given(st.integers(0, 2**32))
@settings(max_examples=25)
def test_what_some_classifier_reaches_is_never_refused(seed):
    rng = np.random.default_rng(seed)
    mix = rng.dirichlet([1] * 3)
    joint = mix[:, None] * rng.dirichlet([1] * 3, 3)
    hits, coverage = joint.diagonal(), joint.sum(0)
    reached = {"recall": hits / mix, "precision": hits / coverage, "coverage": coverage}
    rules = [
        f"{measure}[{name}]"
        + (f">={value * 0.999}" if rng.random() < 0.5 else f"<={min(1, value * 1.001)}")
        for measure, values in reached.items()
        for name, value in zip(CLASSES, values, strict=True)
    ]
    assert check_feasible(goal(*rules).requirements, 3, mix) is None


SLOTS = [
    ["recall", " Precision ", "coverage", "f1"],
    ["[rare]", "[ mid ]", "[*]", "[@tail]", "[]"],
    [">=", " <= ", "≥", "="],
    ["0.5", ",5", "1", "90%", "90", "101%", "-0.1", "1e999", "nan"],
]


def test_any_text_is_a_requirement_or_our_own_error():
    accepted, refused = [], []

    @given(st.text() | st.tuples(*map(st.sampled_from, SLOTS)).map("".join))
    @settings(max_examples=300)
    def read(text):
        try:
            accepted.extend(one.bound for one in goal(text).requirements)
        except InputError as error:
            refused.append(str(error))

    read()
    assert set(accepted) == {0.5, 0.9, 1}
    assert refused and all("requirement" in message for message in refused)


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        (["accuracy[a]>=0.9"], "takes no class"),
        (["recall>=0.9"], "Cannot read"),
        (["answered<=0.5", "recall[*]>=0.9"], "cannot hold together"),
        (["accuracy>=0.9", "recall[*]<=0.5"], "cannot hold together"),
    ],
)
def test_bounds_on_accuracy_and_the_share_answered_are_checked(rules, words):
    with pytest.raises(InputError, match=words):
        goal = state_goal(None, "ab", np.ones(2), require=rules)
        check_feasible(goal.requirements, 2, np.full(2, 0.5), goal.abstains)


def test_abstention_allows_what_answering_every_row_does_not():
    goal = state_goal("answered", "ab", np.ones(2), require=["accuracy>=0.9", "coverage[*]<=0.3"])
    check_feasible(goal.requirements, 2, np.full(2, 0.5), abstains=True)
    with pytest.raises(InputError, match="cannot hold together"):
        check_feasible(goal.requirements, 2, np.full(2, 0.5))
