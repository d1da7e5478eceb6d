import numpy as np
import pytest
import shapes
import torch

import everyclass
from everyclass.data.folds import ALWAYS_HELD, NEVER_HELD, hold_out
from everyclass.training.gradient import end_to_end, ranks


class SetUp(Exception):
    """Carries the loop out of `fit`, before its first step."""


@pytest.fixture
def loop_of(monkeypatch):
    def stop(loop, *_):
        raise SetUp(loop)

    def set_up(**knobs):
        with pytest.raises(SetUp) as stopped:
            everyclass.fit(shapes.images(), encoder="small", image_size=16, **knobs)
        return stopped.value.args[0]

    monkeypatch.setattr(end_to_end, "run_loop", stop)
    return set_up


def test_a_step_never_asks_the_device_for_a_value(loop_of, monkeypatch):
    """Tensors on `meta` hold no values, so whatever would wait for a GPU raises there."""
    monkeypatch.setattr(ranks, "best_device", lambda: torch.device("meta"))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())
    loop = loop_of(batch_size=4, unlabeled_batch_size=4)
    loop.step(0, 0.0)
    assert all(parameter.grad.is_meta for parameter in loop.network.parameters())


def test_skipping_masked_rows_changes_no_gradient_but_through_batch_norm(loop_of, monkeypatch):
    monkeypatch.setenv("EVERYCLASS_PRECISION", "float32")
    gradients, sizes = [], []
    for multiple in (1, 64):
        loop = loop_of(batch_size=8, unlabeled_batch_size=64)
        object.__setattr__(loop.schedule, "pool_multiple", multiple)
        loop.network.eval().register_forward_pre_hook(lambda _, batch: sizes.append(len(batch[0])))
        loop.views.strong = loop.views.weak = lambda rows, _, loop=loop: loop.views.plain(rows)
        select = loop.loss.select
        loop.loss.select = lambda *given, select=select: (
            select(*given)[0],
            torch.arange(64)[None] < 9,
        )
        loop.step(0, 0.0)
        gradients.append(torch.cat([p.grad.flatten() for p in loop.network.parameters()]))
    assert sizes == [64, 8 + 9, 64, 8 + 64]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_mixed_precision_keeps_weights_and_scores_in_float32(loop_of, monkeypatch):
    monkeypatch.setenv("EVERYCLASS_PRECISION", "bfloat16")
    loop, kinds = loop_of(batch_size=2, unlabeled_batch_size=2), set()
    first = next(part for part in loop.network.modules() if isinstance(part, torch.nn.Conv2d))
    for part in (first, loop.network):
        part.register_forward_hook(lambda part, _, result: kinds.add((part, result.dtype)))
    loop.step(0, 0.0)
    assert kinds == {(first, torch.bfloat16), (loop.network, torch.float32)}
    assert first.weight.grad.dtype == torch.float32 and first.weight.isfinite().all()


def test_each_class_is_held_out_and_trained_on_if_it_has_two_rows():
    labels = np.repeat([0, 1, 2, 3, 4], [100, 3, 2, 1, 2])
    keys = np.random.default_rng(0).random((len(labels), 3))
    keys[-1] = keys[-2]  # in so small a class, a copy counts as a row of its own
    keys[50:100] = keys[:50]
    folds = hold_out(labels, keys, seed=0)
    assert np.bincount(labels[folds == ALWAYS_HELD], minlength=5).tolist() == [20, 1, 1, 0, 1]
    assert (folds[:50] == folds[50:100]).all()
    assert set(labels[folds == NEVER_HELD]) == {0, 1, 2, 3, 4}
