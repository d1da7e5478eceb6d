"""Each recipe runs for real, with its own network, on a batch that a test can afford."""

import json

import numpy as np
import pytest
import shapes

import everyclass
from everyclass.settings import Settings

# method.md's table: network, learning rate, weight decay, τ, λ_u, ω, steps between updates.
PAPER = {
    "cifar10": ("wrn-28-2", 3e-3, 1e-4, 0.05, 1, 0.25, 32),
    "cifar100": ("wrn-28-8", 3e-3, 1e-3, 0.05, 1, 0.25, 100),
    "imagenet100": ("resnet-50", 0.1, 1e-4, 0.05, 1, 0.1, 500),
    "imdb10": ("distilbert/distilbert-base-uncased", 1e-5, 1e-2, 0.1, 0.1, 0.5, 50),
    "imdb100": ("distilbert/distilbert-base-uncased", 1e-5, 1e-2, 0.1, 0.1, 0.5, 50),
    "dbpedia14": ("distilbert/distilbert-base-uncased", 1e-5, 1e-2, 0.1, 0.1, 0.5, 100),
}
KNOBS = "encoder learning_rate weight_decay threshold unlabeled_weight multiplier_step update_every"
FLOOR = 0.5
COVERAGE = {"objective": "mean-recall", "require": f"coverage[*]>={FLOOR}"}


@pytest.mark.parametrize("recipe", PAPER)
def test_a_recipe_runs_with_the_papers_multiplier_rule(recipe, tmp_path):
    settings = Settings(recipe=recipe).completed()
    assert tuple(getattr(settings, name) for name in KNOBS.split()) == PAPER[recipe]
    is_text = recipe.startswith(("imdb", "dbpedia"))
    goal = COVERAGE if recipe in ("cifar100", "imdb100") else {}
    sizes = [(20, 10, 0), (10, 6, 0)] if goal else [(20, 10, 10), (10, 6, 4)]
    data = shapes.texts((20, 10), (15, 5)) if is_text else shapes.images(*sizes)
    own = {"augment": "noise", "text": "text"} if is_text else {"image_size": 16}
    small = {"steps": 2, "update_every": 1, "batch_size": 4, "unlabeled_batch_size": 4}
    history = tmp_path / "history.jsonl"
    model = everyclass.fit(data, recipe=recipe, history=history, **goal, **own, **small)

    assert np.ptp(list(model.report["class_mix"].values())) == 0
    first, second = map(json.loads, history.read_text().splitlines())
    recall, step = np.array([*first["recall"].values()]), settings.multiplier_step
    if goal:  # Algorithm 2. Of two classes in a balanced mix, the recalls give the coverage.
        coverage = (recall + 1 - recall[::-1]) / 2
        expected = np.maximum(0, step * (FLOOR - coverage))
    else:  # Algorithm 1
        if recipe == "imagenet100":
            assert model.report["objective"]["name"] == "min-head-tail-recall"
            is_tail = np.array(model.classes) == "columns"  # the later name of the two rarest
            recall = np.array([recall[~is_tail].mean(), recall[is_tail].mean()])
        expected = np.exp(-step * recall) / np.exp(-step * recall).sum()
    assert second["multipliers"] == pytest.approx(expected)
    assert second["multipliers"] != pytest.approx(first["multipliers"])


def test_a_flag_beats_the_recipe_and_a_baseline_keeps_the_rest():
    settings = Settings(recipe="cifar10", method="fixmatch", learning_rate=0.03).completed()
    assert (settings.learning_rate, settings.steering, settings.steps) == (0.03, None, 2**18)
