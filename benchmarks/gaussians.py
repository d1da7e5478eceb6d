"""Unit Gaussians, on which the truth about any classifier can be computed."""

import numpy as np
import pandas as pd


def draw(centres, sizes, rng):
    codes = np.repeat(np.arange(len(sizes)), sizes)
    frame = pd.DataFrame(centres[codes] + rng.standard_normal((len(codes), centres.shape[1])))
    frame = frame.add_prefix("x").assign(label=[f"c{code}" for code in codes])
    return frame.iloc[rng.permutation(len(frame))].reset_index(drop=True)


def training_rows(centres, labeled, unlabeled, rng):
    pool = draw(centres, unlabeled, rng).assign(label=None)
    return pd.concat([draw(centres, labeled, rng), pool], ignore_index=True)


def true_rates(model, centres, rng, rows_per_class):
    """R[i, j] of the shipped model, counted on fresh rows."""
    fresh = draw(centres, [rows_per_class] * len(centres), rng)
    counts = pd.crosstab(fresh["label"], model.predict(fresh))
    return counts.reindex(columns=counts.index, fill_value=0).to_numpy() / rows_per_class


def figures(rates, mix, costs=None):
    """Every objective's value, written out apart from the product's own code."""
    recall, coverage = rates.diagonal(), mix @ rates
    hits, last = mix * recall, len(mix) - 1
    precision, f1 = hits / np.maximum(coverage, 1e-12), 2 * hits / (mix + coverage)
    return {
        "min-recall": recall.min(),
        "mean-recall": recall.mean(),
        "min-head-tail-recall": min(recall[:-1].mean(), recall[-1]),
        "accuracy": hits.sum(),
        "macro-f1": f1.mean(),
        "g-mean": recall.prod() ** (1 / len(mix)),
        "h-mean": 1 / np.mean(1 / np.maximum(recall, 1e-12)),
        "q-mean": 1 - np.sqrt(np.mean((1 - recall) ** 2)),
        "mean-iou": np.mean(hits / (mix + coverage - hits)),
        "cost": np.nan if costs is None else mix @ (rates * costs).sum(axis=1),
        f"recall[c{last}]": recall[last],
        f"precision[c{last}]": precision[last],
        f"coverage[c{last}]": coverage[last],
        f"f1[c{last}]": f1[last],
    }
