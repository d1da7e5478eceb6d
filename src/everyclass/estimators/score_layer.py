"""Turns score columns into class probabilities, as a layer that a model can store."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from everyclass.estimators.rule import logit_scale
from everyclass.model.dense import Dense
from everyclass.model.features import Features

# A layer has no logarithm, but it has ramps: between these knots it follows one in straight lines.
# That keeps the scores' order, and calibration is fitted to what comes out.
_LOG_KNOTS = 2.0 ** np.arange(-30, 1)
_LOGIT_KNOTS = np.concatenate([_LOG_KNOTS[6:-1], 1 - _LOG_KNOTS[-3:5:-1]])
# Scores this small are not bent by the soft clip that a layer puts on its inputs.
_SHRINK = 1e4


def are_probabilities(scores: np.ndarray) -> bool:
    """Between 0 and 1, give or take rounding."""
    return bool(np.nanmin(scores) >= 0 and np.nanmax(scores) <= 1.0001)


def score_layer(scores: np.ndarray, classes: list[int], n_classes: int) -> Dense:
    """`classes` says whose score each column is. One column alone is for one of two classes."""
    width = scores.shape[1]
    columns, none = np.arange(width), np.empty(0, dtype=np.int64)
    features = Features(
        none, np.empty(0), np.empty(0), none, np.empty(0), np.empty(0), none, none, none
    )
    if are_probabilities(scores):
        knots = _LOGIT_KNOTS if width == 1 else _LOG_KNOTS
        heights = np.log(knots / (1 - knots) if width == 1 else knots)
        features = replace(
            features,
            ramp_columns=np.repeat(columns, len(knots) - 1),
            ramp_starts=np.tile(knots[:-1], width),
            ramp_widths=np.tile(np.diff(knots), width),
        )
        slopes = np.tile(np.diff(heights), width)
    else:
        known = scores[~np.isnan(scores).any(axis=1)].astype(float)
        scale = logit_scale(np.column_stack([0 * known, known]) if width == 1 else known)
        features = replace(
            features,
            scaled_columns=columns,
            centres=np.median(known, axis=0),
            spreads=np.full(width, _SHRINK / scale),
        )
        slopes = np.full(width, _SHRINK)
    weights = np.zeros((1, len(slopes), n_classes), dtype=np.float32)
    weights[0, np.arange(len(slopes)), np.array(classes)[features.columns]] = slopes
    return Dense(features, [(weights, np.zeros((1, 1, n_classes), dtype=np.float32))])
