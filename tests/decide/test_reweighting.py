import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm

import everyclass
from everyclass.decide import rules
from everyclass.decide.reweighting import are_harder, like_pool


def draw(count, rng, rare=0.2):
    """Two unit Gaussians 3 apart, so that both recalls are at best 0.933."""
    is_rare = rng.random(count) < rare
    x = rng.standard_normal(count) + 3 * is_rare
    return pd.DataFrame({"x": x, "label": np.where(is_rare, "rare", "common")})


def probabilities(rows):
    rare = expit(3 * (rows["x"].to_numpy() - 1.5) + np.log(0.25))
    return np.column_stack([1 - rare, rare])


def picked(rng, at=2):
    """100 at random, and 150 where some rule changes its class."""
    others = draw(2000, rng)
    return pd.concat([draw(100, rng), others.loc[(others["x"] - at).abs().nsmallest(150).index]])


def test_hard_labels_are_told_from_another_mix_and_weighted_back():
    rng = np.random.default_rng(0)
    hard, random, pool = picked(rng), draw(250, rng), draw(3000, rng)
    assert are_harder(probabilities(hard), probabilities(pool), np.ones(250))
    to_mix = np.where(random["label"] == "rare", 0.02 / 0.2, 0.98 / 0.8)
    assert not are_harder(probabilities(random), probabilities(draw(3000, rng, 0.02)), to_mix)
    weights, is_near = like_pool(*map(probabilities, (hard, pool))), (hard["x"] - 2).abs() < 0.5
    assert is_near.mean() > 0.6
    assert np.average(is_near, weights=weights) == pytest.approx(0.1, abs=0.07)


def test_the_worst_recall_gains_from_it(monkeypatch):
    def worst(seed):
        rng = np.random.default_rng(seed)
        data = pd.concat([picked(rng, 1), draw(2000, rng).assign(label=None)])
        grid = pd.DataFrame({"x": np.linspace(0, 3, 301)})
        cut = 0.01 * np.sum(everyclass.fit(data, learner="linear").predict(grid) == "common")
        return norm.cdf(min(cut, 3 - cut))

    weighted = np.mean([worst(seed) for seed in range(3)])
    monkeypatch.setattr(rules, "are_harder", lambda *_: False)
    assert weighted > np.mean([worst(seed) for seed in range(3)]) + 0.015
