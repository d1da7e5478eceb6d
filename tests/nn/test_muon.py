import copy

import pytest
import torch

from everyclass.nn.muon import Muon, orthogonalised


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
def test_a_matrix_keeps_its_directions_and_loses_their_sizes(shape):
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(noise, full_matrices=False)
    found = left.T @ orthogonalised(left * torch.logspace(0, 2, 8) @ right) @ right.T
    assert found.diag().min() > 0.65 and found.diag().max() < 1.25
    torch.testing.assert_close(found, found.diag().diag(), atol=1e-3, rtol=0)
    assert not orthogonalised(torch.zeros(shape)).any()


def test_filters_move_by_muon_and_the_rest_as_under_adamw():
    ours = torch.nn.Conv2d(4, 2, 2).to(memory_format=torch.channels_last)
    theirs, before = copy.deepcopy(ours), ours.weight.detach().clone()
    slope = torch.zeros(2, 16)
    slope[0, 3], slope[1, 9] = 100.0, -5.0
    for layer, kind in ((ours, Muon), (theirs, torch.optim.AdamW)):
        layer.weight.grad, layer.bias.grad = slope.view(2, 4, 2, 2), torch.tensor([1.0, -2.0])
        kind(layer.parameters(), lr=0.1, weight_decay=0.5).step()
    assert torch.equal(ours.bias, theirs.bias)
    moved = (0.95 * before - ours.weight).flatten(1) / (0.1 * 0.2 * 16**0.5)
    torch.testing.assert_close(moved, slope.sign(), atol=0.35, rtol=0)
    assert moved.abs().gt(1e-4).sum() == 2
