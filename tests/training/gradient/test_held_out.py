"""What training end to end does with its held-out rows and learns about its pool."""

import numpy as np
import pytest
import shapes
import torch
from numpy.testing import assert_array_equal

import everyclass
from everyclass.training.gradient.loop import Loop
from everyclass.training.gradient.schedule import unmixed

SMALL = {"encoder": "small", "image_size": 8, "batch_size": 16, "unlabeled_batch_size": 8}
SHORT = SMALL | {"steps": 20, "update_every": 2}


@pytest.fixture
def taught(monkeypatch):
    """The labeled rows that counted in each step's loss."""
    steps, loss = [], Loop._labeled_loss
    monkeypatch.setattr("everyclass.training.gradient.small.mixed", unmixed)  # one loss a step

    def noting(loop, scores, batch):
        total = loss(loop, scores, batch)
        (slopes,) = torch.autograd.grad(total, scores, retain_graph=True)
        steps.append(set(batch[slopes[0].any(1).numpy()]))
        return total

    monkeypatch.setattr(Loop, "_labeled_loss", noting)
    return steps


@pytest.mark.parametrize(
    "knobs",
    [{}, {"val": shapes.images((5, 5, 5), (0, 0, 0), seed=1)}, {"recipe": "cifar10"}],
    ids=["a fifth of the labels", "a validation file", "a recipe"],
)
def test_held_out_rows_never_train(taught, loops, knobs):
    everyclass.fit(shapes.images(), **SHORT | knobs | {"steps": 6, "update_every": 1})
    assert len(taught) == 6 and all(taught)
    assert not set(loops[0].rows.held) & set().union(*taught)


def test_labels_that_say_nothing_are_reported_so_although_they_are_learnt_by_heart(monkeypatch):
    for view in ("weak", "strong"):
        monkeypatch.setattr(
            f"everyclass.modalities.image.augment.{view}", lambda images, *_: images
        )
    noise = np.random.default_rng(0).integers(256, size=(60, 8, 8, 3), dtype=np.uint8)
    labels, knobs = list("ab" * 30), {"steps": 40, "update_every": 4, "no_flip": True}
    model = everyclass.fit(noise, labels, encoder="small", image_size=8, method="la", **knobs)
    assert (model.predict(noise) == labels).mean() > 0.8  # a fifth of them were held out
    assert model.report["mean_recall"]["value"] < 0.75


@pytest.mark.parametrize(
    ("pool", "least", "most"), [((100, 40, 10), 0.02, 0.12), ((10, 40, 100), 0.5, 0.75)]
)
@pytest.mark.parametrize(
    "knobs",
    [{"mask": "kl", "steps": 32, "update_every": 2}, {"steps": 56, "update_every": 4}],
    ids=["each step", "rounds"],
)
def test_the_pools_class_prior_is_found_on_the_way(loops, pool, least, most, knobs):
    knobs = SMALL | knobs | {"image_size": 16}  # at 8 pixels, some patterns blur into grey
    val = shapes.images((20, 20, 20), (0, 0, 0), seed=1)
    everyclass.fit(shapes.images((100, 40, 10), pool), val=val, **knobs)
    loss = loops[0].loss
    assert least < loss.pool_prior[0] < most  # "checks", a 15th of the labels
    assert_array_equal(loss.objective.mix, loss.pool_prior)


def test_a_run_that_is_resumed_after_all_that_ends_the_same(broken_and_resumed):
    data = shapes.images((30, 12, 6), (4, 12, 40))
    whole, resumed = everyclass.fit(data, **SHORT), broken_and_resumed(17, data, **SHORT)
    assert_array_equal(resumed.predict_proba(data), whole.predict_proba(data))
    assert resumed.report["confusion"] == whole.report["confusion"]
