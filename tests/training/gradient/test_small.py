"""What the small network does besides the others: its size, its rounds and its mixing."""

import numpy as np
import pytest
import shapes
import torch
from numpy.testing import assert_allclose, assert_array_equal

import everyclass
from everyclass.csst.mask import surest_by_class
from everyclass.training.gradient import loop as gradient_loop
from everyclass.training.gradient.checkpoints import Checkpoints
from everyclass.training.gradient.loop import Loop
from everyclass.training.gradient.rounds import PoolLabels
from everyclass.training.gradient.schedule import unmixed
from everyclass.training.gradient.small import pool_start, trapezoid

SHORT = {"encoder": "small", "image_size": 8, "batch_size": 8, "unlabeled_batch_size": 8}


def width(loop):
    return loop.network.scorer.head.in_features


@pytest.mark.parametrize(
    ("precision", "knobs", "expected"),
    [
        ("bfloat16", {}, (128, 9000)),
        ("float32", {}, (128, 2700)),
        ("float32", {"time_limit": 60}, (64, 30_000)),
        ("bfloat16", {"time_limit": 2400}, (192, 30_000)),
        ("bfloat16", {"time_limit": 60, "steps": 18_000}, (192, 18_000)),
    ],
    ids=str,
)
def test_the_time_picks_the_size_and_a_limit_leaves_the_steps_open(
    loop_of, monkeypatch, precision, knobs, expected
):
    monkeypatch.setenv("EVERYCLASS_PRECISION", precision)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr("everyclass.training.gradient.small.STEPS_FOR_FEW_ROWS", 30_000)
    loop = loop_of(**knobs)
    assert (width(loop), loop.schedule.steps) == expected


def test_a_resumed_run_keeps_its_size_and_spreads_what_is_left_over_the_new_limit(
    tmp_path, monkeypatch, loops
):
    knobs, step, shares = SHORT | {"checkpoint": tmp_path / "state.pt"}, Loop.step, []
    times = iter([0.3, 0.6, None, 0.25, 0.5, 1.0])

    def advance(_):
        if (share := next(times)) is None:
            raise KeyboardInterrupt
        return share

    def noting(loop, number, done):
        shares.append(done)
        step(loop, number, done)

    run = Loop.run
    monkeypatch.setattr(Loop, "run", lambda loop, _, saving: run(loop, advance, saving))
    monkeypatch.setattr(Loop, "step", noting)
    monkeypatch.setattr(Checkpoints, "is_due", lambda _: True)
    with pytest.raises(KeyboardInterrupt):
        everyclass.fit(shapes.images(), time_limit=3600, **knobs)
    everyclass.fit(shapes.images(), time_limit=20, resume=True, **knobs)
    assert width(loops[0]) == 128
    assert shares == pytest.approx([0, 0.3, 0.6, 0.6, 0.7, 0.8])


def test_a_limit_that_leaves_too_few_steps_says_how_many():
    report = everyclass.fit(shapes.images(), time_limit=0.01, **SHORT).report
    said = " ".join(report["warnings"])
    assert f"allowed only {report['training']['settings']['steps']} step" in said
    assert "before it came to the unlabeled rows" in said
    assert "left out" not in said and "--threshold" not in said


def test_the_rate_is_level_and_then_falls_to_nearly_nothing():
    found = [trapezoid(done) for done in (0, 0.01, 0.4, 0.7, 1)]
    assert found == pytest.approx([0.1, 1, 1, 0.52, 0.02])


def test_each_class_keeps_its_surest_rows_and_at_least_one():
    first = np.array([0.6, 0.9, 0.2, 0.99, 0.4, 0.7])
    kept = surest_by_class(np.column_stack([first, 1 - first]), np.array([2.9, 0.1]))
    assert np.flatnonzero(kept).tolist() == [1, 2, 3]


def labels_of(sizes, prior, lean=0):
    truth = np.repeat([0, 1], sizes)
    support = 9 * np.eye(2)[truth] + np.random.default_rng(0).normal(size=(1000, 2)) + [0, lean]
    drawn = np.array([0.7, 0.3])
    return truth, PoolLabels.of(np.arange(1000), support, np.array(prior), drawn, 0.5, done=1)


def test_pseudo_labels_have_the_pools_prior_although_the_network_leans():
    truth, labels = labels_of([900, 100], [0.9, 0.1], lean=6.5)
    assert (labels.support.argmax(1) != truth).sum() > 20
    assert_array_equal(labels.targets.argmax(1), truth)
    assert_allclose(labels.counts, [[0.9, 0.1], [0.81, 0.09]], atol=0.002)
    assert_allclose(np.bincount(truth, labels.chances), [0.7, 0.3], atol=0.005)


def test_a_wrong_prior_teaches_no_label_against_the_network():
    truth, labels = labels_of([100, 900], [0.9, 0.1])
    is_wrong = labels.targets.argmax(1) != truth
    assert is_wrong.mean() > 0.7 and not labels.chances[is_wrong].any()


@pytest.mark.parametrize(
    ("knobs", "has_rounds"),
    [({}, True), ({"mask": "kl"}, False), ({"threshold": 0.1}, False), ({"method": "uda"}, False)],
    ids=str,
)
def test_the_papers_mask_is_there_for_the_asking(loop_of, knobs, has_rounds):
    loop = loop_of(**knobs)
    loop.step(0, 0.5)
    assert (loop.pool_labels is not None) == has_rounds


def test_a_large_pool_is_labeled_a_part_at_a_time(loop_of, monkeypatch):
    monkeypatch.setattr(gradient_loop, "_LEAST_ROWS_A_ROUND", 20)
    loop, seen = loop_of(update_every=1, unlabeled_batch_size=2), []
    for step in (0, 2, 4):
        loop.step(step, 0.5)
        seen.append(loop.pool_labels.rows)
    assert_array_equal(np.concatenate(seen), loop.rows.pool)


def test_a_mixed_view_counts_for_both_of_its_rows(loop_of, monkeypatch):
    """A view that is wholly the row before it gives the loss of no mixing."""
    monkeypatch.setenv("EVERYCLASS_PRECISION", "float32")
    loop, losses = loop_of(batch_size=8, unlabeled_batch_size=8), []
    loop.step(0, 0.5)
    for mixing in (unmixed, lambda views, *_: (views.roll(1, 0), 0.0)):
        object.__setattr__(loop.schedule, "mixing", mixing)
        losses.append(loop._batch_loss(np.random.default_rng(0), 1, 0.5))
    torch.testing.assert_close(*losses)


def test_the_average_gets_batch_norm_statistics_of_its_own(loop_of, monkeypatch):
    monkeypatch.setenv("EVERYCLASS_PRECISION", "float32")
    loop, means = loop_of(), []
    convolution, _, norm, *_ = loop.average.scorer.body[2]
    for _ in range(2):
        loop._measure(step=len(means) + 1, done=0.1)
        means.append(norm.running_mean.clone())
        convolution.weight *= 3
    assert means[0].all()
    torch.testing.assert_close(means[1], 3 * means[0], atol=1e-4, rtol=1e-3)


def test_grey_images_of_another_size_are_learnt_without_a_validation_file():
    rng, labels = np.random.default_rng(0), np.arange(90) % 2
    stripes = np.tile(np.arange(72) // 6 % 2 * 120, (72, 1))
    images = (np.stack([stripes, stripes.T])[labels] + rng.integers(99, size=(90, 72, 72))).astype(
        np.uint8
    )
    known = [*map(str, labels[:30]), *[None] * 30]
    model = everyclass.fit(images[:60], known, **SHORT | {"image_size": 72, "steps": 30})
    assert (model.predict(images[60:]) == labels[60:].astype(str)).mean() > 0.9


@pytest.mark.parametrize(("passes", "start"), [(1, 0.8), (40, 0.5), (68, 0.15), (1000, 0.15)])
def test_the_pool_waits_longer_in_a_run_that_hardly_learns_its_labels(passes, start):
    assert pool_start(passes) == pytest.approx(start)


def test_labeled_rows_fill_the_batch_until_the_pool_joins(loop_of):
    loop, sizes = loop_of(batch_size=6, unlabeled_batch_size=10), []
    loop.network.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    loop.step(0, 0.0)
    assert loop.pool_labels is None
    loop.step(1, 0.9)
    assert loop.pool_labels is not None and sizes == [16, 16]


def test_the_pools_prior_is_first_estimated_just_before_the_first_round(loop_of):
    loop, had_labels = loop_of(update_every=1), []
    object.__setattr__(loop.watch, "follow_pool", lambda _: had_labels.append(loop.pool_labels))
    loop._measure(step=4, done=0.1)
    assert not had_labels
    for step in (5, 6):
        loop.step(step, 0.9)
    assert had_labels == [None]
