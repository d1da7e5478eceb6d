import copy

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from everyclass import InputError
from everyclass.nn import CSSTLoss

PRIOR = [300, 60, 12]
GOALS = [
    {"objective": "min-recall"},
    {"objective": "mean-recall", "require": "coverage[*]>=0.32"},
    {"objective": "macro-f1"},
]


def batch(seed):
    generator = torch.Generator().manual_seed(seed)
    scores, weak, strong = 4 * torch.randn(3, 60, 3, generator=generator)
    return scores, torch.arange(60) % 3, weak, strong


def steered(**goal):
    loss = CSSTLoss(prior=PRIOR, **goal)
    for seed in range(5):
        loss.update(*batch(seed)[:2])
    return loss


def through_torch(state, path):
    torch.save(state, path)
    return torch.load(path, weights_only=True)


def through_safetensors(state, path):
    safetensors.torch.save_file(state, path)
    return safetensors.torch.load_file(path)


def test_one_update_by_hand():
    loss = CSSTLoss("min-recall", [1, 1], multiplier_step=0.5)
    loss.update(np.eye(2)[[0, 0, 0, 1]], np.array([0, 0, 1, 1]))  # recalls of 1 and 0.5
    expected = np.exp([-0.5, -0.25])
    assert loss.multipliers == pytest.approx(expected / expected.sum())


@pytest.mark.parametrize("goal", GOALS)
@pytest.mark.parametrize("stored", [through_torch, through_safetensors])
def test_a_restored_loss_goes_on_as_the_first_would(goal, stored, tmp_path):
    first, second = steered(**goal), CSSTLoss(prior=PRIOR, **goal)
    assert first(*batch(9)) != second(*batch(9))
    state = stored(nn.ModuleDict({"loss": first}).state_dict(), tmp_path / "state")
    nn.ModuleDict({"loss": second}).load_state_dict(state)
    for seed in (6, 7):
        assert first(*batch(9)) == second(*batch(9))
        for loss in first, second:
            loss.update(*batch(seed)[:2])


@pytest.mark.parametrize(
    ("name", "shares"), [("balanced", [1, 1, 1]), ("labeled", PRIOR), ("unlabeled", [1, 2, 3])]
)
def test_a_class_mix_can_be_named(name, shares):
    def value(class_mix):
        return steered(objective="accuracy", pool_prior=[1, 2, 3], class_mix=class_mix)(*batch(9))

    assert value(name) == value(shares) != value([5, 1, 1])


def test_the_state_of_another_goal_is_refused():
    with pytest.raises(InputError, match="another goal"):
        CSSTLoss("mean-recall", PRIOR).load_state_dict(CSSTLoss("min-recall", PRIOR).state_dict())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_changes_nothing_but_the_scores(dtype):
    loss, (inputs, labels, weak, strong) = steered(**GOALS[1]), batch(0)
    network = nn.Linear(3, 3)
    with torch.autocast("cpu", dtype):
        scores, weak, strong = network(inputs), network(9 * weak), network(strong)
        value = loss(scores, labels, weak, strong)
    assert (scores.dtype, value.dtype) == (dtype, torch.float32)
    assert value == loss(scores.float(), labels, weak.float(), strong.float())
    value.backward()
    assert network.weight.grad.isfinite().all()
    loss.update(scores, labels)


def test_halving_the_model_around_it_leaves_the_gain_whole():
    loss = CSSTLoss("min-recall", [1, 1, 1e-6])
    halved = nn.Sequential(copy.deepcopy(loss)).half()[0]
    assert halved(*batch(0)) == loss(*batch(0))


def test_an_update_in_inference_mode_leaves_a_gain_to_train_with():
    loss = CSSTLoss("min-recall", PRIOR)
    with torch.inference_mode():
        loss.update(*batch(0)[:2])
    scores, labels, _, _ = batch(1)
    loss(scores.requires_grad_(), labels).backward()
    assert scores.grad.any()
    assert not any(gain.is_inference() for gain in loss.buffers())


def test_rows_with_a_negative_label_are_skipped():
    scores, labels, _, _ = batch(0)
    padded = labels.masked_fill(torch.arange(60) >= 40, -100)
    first, second = CSSTLoss("min-recall", PRIOR), CSSTLoss("min-recall", PRIOR)
    first.update(scores, padded)
    second.update(scores[:40], labels[:40])
    assert first(scores, padded) == pytest.approx(second(scores[:40], labels[:40]))


def test_a_batch_with_nothing_to_learn_from_still_has_a_gradient_of_zero():
    scores = torch.zeros(4, 3, requires_grad=True)
    value = CSSTLoss("min-recall", PRIOR)(scores[:0], torch.zeros(0, dtype=int), scores, scores)
    value.backward()
    assert value == 0
    assert (scores.grad == 0).all()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda loss, s, y: loss(s[:, :2], y), "3 scores"),
        (lambda loss, s, y: loss.update(s, y[:5]), "one label"),
        (lambda loss, s, y: loss(s, y + 1), "label 3 is not among"),
        (lambda loss, s, y: loss(s, y, s), "both views"),
        (lambda loss, s, y: loss(s, y, s, s[:5]), "the same rows"),
        (lambda *_: CSSTLoss("accuracy", PRIOR, class_mix=[1, 1]), "`class_mix` has 2 entries"),
        (lambda *_: CSSTLoss("accuracy", PRIOR, class_mix="balance"), "mean 'balanced'"),
        (lambda *_: CSSTLoss("accuracy", PRIOR, threshold=-1), "`threshold` must be"),
        (lambda *_: CSSTLoss("accuracy", PRIOR, require="coverage[*]>=0.9"), "cannot hold"),
        (lambda *_: CSSTLoss("cost", [1, 1], costs=[[np.nan, 1], [5, 0]]), "no finite number"),
        (lambda *_: CSSTLoss("accuracy", [5, 0]), "positive count"),
    ],
)
def test_misuse_is_refused(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse(CSSTLoss("min-recall", PRIOR), *batch(0)[:2])
