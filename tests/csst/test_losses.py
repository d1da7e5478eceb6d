import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from everyclass.csst import losses
from everyclass.csst.mask import mask_distance
from everyclass.nn import CSSTLoss

GAIN = torch.tensor([[1 / 2.1, 0.5, 1], [0, 1 / 0.6 + 0.5, 1], [0, 0.5, 1 / 0.3 + 1]]).double()
SCORES, LABELS = torch.tensor([[2.0, 1.0, 0.0]] * 3).double(), torch.eye(3).double()


@pytest.mark.parametrize("gain", [GAIN, GAIN.expand(3, 3, 3)], ids=["shared", "per row"])
def test_values_by_hand(gain):
    weighted, hybrid = [3.305507, 5.457419, 11.136762], [1.685162, 3.598779, 4.901200]
    assert losses.weighted_loss(SCORES, LABELS, gain).tolist() == pytest.approx(weighted, abs=1e-5)
    assert losses.hybrid_loss(SCORES, LABELS, gain).tolist() == pytest.approx(hybrid, abs=1e-5)
    tensors = SCORES.log_softmax(-1), LABELS, gain
    assert mask_distance("kl", *tensors, torch)[0] == pytest.approx(0.637341, abs=1e-5)
    arrays = (tensor.numpy() for tensor in tensors)
    assert mask_distance("kl", *arrays)[0] == pytest.approx(0.637341, abs=1e-5)


@pytest.mark.parametrize("loss", [losses.weighted_loss, losses.hybrid_loss])
def test_both_losses_are_least_where_the_softmax_follows_the_gain(loss):
    probabilities = torch.tensor([0.6, 0.3, 0.1]).double()
    scores = torch.zeros(3, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.SGD([scores], lr=0.3)
    for _ in range(500):
        optimizer.zero_grad()
        (probabilities @ loss(scores.expand(3, 3), LABELS, GAIN)).backward()
        optimizer.step()
    wanted = GAIN.T @ probabilities
    assert scores.softmax(0).tolist() == pytest.approx((wanted / wanted.sum()).tolist(), abs=1e-5)


def test_a_diagonal_gain_gives_the_logit_adjusted_loss():
    prior = torch.tensor([0.7, 0.2, 0.1]).double()
    adjusted = torch.nn.functional.cross_entropy(SCORES + prior.log(), LABELS, reduction="none")
    assert torch.allclose(losses.hybrid_loss(SCORES, LABELS, torch.diag(1 / prior)), adjusted)


def kept_by(mask, scores, gain, threshold):
    targets = losses.pseudo_labels(scores)
    return mask_distance(mask, scores.log_softmax(-1), targets, gain, torch) <= threshold


@given(st.integers(0, 2**32), st.floats(0.01, 0.5))
def test_the_kl_mask_is_the_confidence_mask_for_a_diagonal_gain(seed, threshold):
    rng = np.random.default_rng(seed)
    scores, gain = (
        torch.tensor(5 * rng.normal(size=(200, 4))),
        torch.tensor(np.diag(rng.lognormal(size=4))),
    )
    kept = kept_by("kl", scores, gain, threshold)
    assert torch.equal(kept, kept_by("confidence", scores, gain, threshold))
    assert torch.equal(kept, scores.softmax(1).amax(1) >= np.exp(-threshold))
    assert 0 < kept.sum() < 200


def test_a_dense_gain_keeps_rows_near_its_own_row_and_not_sure_ones():
    scores = torch.stack([GAIN[1].clamp(min=1e-9).log(), torch.tensor([0.0, 30, 0])])
    assert kept_by("kl", scores, GAIN, 0.05).tolist() == [True, False]


def test_pseudo_labels_are_hard_or_sharpened():
    scores = torch.tensor([[0.2, 0.8]]).log()
    assert losses.pseudo_labels(scores).tolist() == [[0, 1]]
    assert losses.pseudo_labels(scores, 0.5)[0].tolist() == pytest.approx([1 / 17, 16 / 17])


def test_the_pool_loss_is_a_mean_over_kept_and_dropped_rows():
    loss, labels = CSSTLoss("accuracy", [1, 1]), torch.tensor([0])
    scores, strong = torch.zeros(1, 2), torch.zeros(4, 2)
    weak = torch.tensor([[9.0, 0], [0, 0], [0, 1], [1, 0]])
    assert loss(scores, labels, weak, strong).item() == pytest.approx(np.log(2) * 1.25)


@pytest.mark.parametrize(
    ("objective", "require"), [("min-recall", ()), ("macro-f1", "precision[2]>=0.9")]
)
def test_extremes_give_a_finite_loss_and_gradient(objective, require):
    """A prior of 1e-6, multipliers driven to their ends, and a batch with nothing kept."""
    loss = CSSTLoss(objective, [0.5, 0.5, 1e-6], require=require, threshold=1e-9)
    decided, labels = torch.eye(3)[[0, 0, 1, 2, 0, 0]], torch.tensor([0, 0, 1, 1, 2, 2])
    for _ in range(10_000):
        loss.update(decided, labels)
    scores, strong = (torch.randn(3, 3, requires_grad=True) for _ in range(2))
    value = loss(scores, torch.arange(3), torch.zeros(3, 3), strong)
    value.backward()
    assert value.isfinite() and scores.grad.isfinite().all() and not strong.grad.any()
