import numpy as np
import pytest

from everyclass.data.split.long_tail import (
    LABELED,
    POOL,
    VALIDATION,
    assign,
    falling_sizes,
    plan_sizes,
)
from everyclass.data.split.settings import SplitSettings
from everyclass.errors import InputError


def plan(available, **flags):
    names = [f"c{code}" for code in range(len(available))]
    return plan_sizes(names, np.array(available), SplitSettings(**flags), "data.csv")


def test_the_usual_counts_of_long_tailed_cifar10():
    usual = [5000, 2997, 1796, 1077, 645, 387, 232, 139, 83, 50]
    assert falling_sizes(5000, 100, 10).tolist() == usual
    sizes = plan([5000] * 10, recipe="cifar10", labeled_rows=1500, unlabeled_rows=3000)
    assert (sizes.labeled.sum(), sizes.unlabeled.sum(), sizes.val) == (3720, 7443, 500)


@pytest.mark.parametrize(
    ("recipe", "available", "labeled", "unlabeled", "val"),
    [
        (None, [100] * 3, (18, 1), (72, 7), 10),
        ("cifar10", [5000] * 10, (900, 9), (3600, 36), 500),
        ("cifar100", [500] * 100, (90, 9), (360, 36), 50),
        ("imagenet100", [1300] * 100, (234, 23), (936, 93), 130),
        ("imdb10", [12_500] * 2, (910, 91), (11_090, 1109), 500),
        ("imdb100", [12_500] * 2, (991, 9), (11_009, 110), 500),
        ("dbpedia14", [40_000] * 14, (294, 2), (39_102, 391), 500),
    ],
)
def test_recipes_are_as_large_as_the_data_allows(recipe, available, labeled, unlabeled, val):
    sizes = plan(available, recipe=recipe)
    assert tuple(sizes.labeled[[0, -1]]) == labeled and sizes.val == val
    assert tuple(sizes.unlabeled[[0, -1]]) == unlabeled
    assert bool(sizes.notes) == str(recipe).startswith("imdb")


def test_flags_override_a_recipe():
    sizes = plan([5000] * 2, recipe="cifar10", imbalance=2, labeled_rows=10, val_rows=0)
    assert (sizes.labeled.tolist(), sizes.unlabeled.tolist()) == ([10, 5], [40, 20])
    assert plan([5000] * 2, recipe="cifar10", unlabeled_rows=800).labeled[0] == 200
    assert plan([100] * 2, unlabeled_rows=0).labeled[0] == 90


def test_the_pool_gives_way_so_that_the_last_class_has_a_label():
    sizes = plan([1000] * 14, recipe="dbpedia14")
    assert (sizes.labeled[0], sizes.labeled[-1], sizes.unlabeled[0]) == (100, 1, 800)
    assert "133 unlabeled rows per labeled row, and 8.0 fit" in sizes.notes[0]


def test_classes_are_ordered_by_size_only_when_they_must_be():
    assert plan([900, 1000, 1100]).order.tolist() == [0, 1, 2]
    assert plan([900, 1000, 1100], labeled_rows=1000, val_rows=0).order.tolist() == [2, 1, 0]
    assert plan([100, 5000, 1000]).order.tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    ("flags", "message", "remedy"),
    [
        (
            {"val_rows": 50},
            "'c1' of data.csv has 50 rows.*--val-rows 49",
            {"val_rows": 49, "imbalance": 100},
        ),
        (
            {"labeled_rows": 900},
            "'c0'.* needs 905.*at most --labeled-rows 459",
            {"labeled_rows": 459},
        ),
        (
            {"labeled_rows": 50, "unlabeled_rows": 420},
            "'c1'.*at most --unlabeled-rows 409",
            {"unlabeled_rows": 409},
        ),
        (
            {"labeled_rows": 9},
            "none for 'c1'.*--imbalance 9 or less, or --labeled-rows 10",
            {"labeled_rows": 10},
        ),
    ],
)
def test_too_few_rows_are_refused_with_a_remedy_that_fits(flags, message, remedy):
    with pytest.raises(InputError, match=message):
        plan([600, 50], **flags)
    plan([600, 50], **flags | remedy)


@pytest.mark.parametrize(
    "flags",
    [{"imbalance": 0.5}, {"imbalance": np.nan}, {"seed": -1}, {"recipe": "cifar"}],
)
def test_impossible_flags(flags):
    with pytest.raises(InputError, match=f"{next(iter(flags))}"):
        SplitSettings(**flags)


def test_more_labels_keep_the_earlier_ones_the_pool_and_the_validation_rows():
    codes = np.arange(200) % 2
    few, many = (
        assign(codes, plan([100] * 2, labeled_rows=n, unlabeled_rows=40), 0) for n in (10, 30)
    )
    assert all(((few == part) == (many == part)).all() for part in (POOL, VALIDATION))
    assert (many[few == LABELED] == LABELED).all()
    assert (few != assign(codes, plan([100] * 2, labeled_rows=10, unlabeled_rows=40), 1)).any()
