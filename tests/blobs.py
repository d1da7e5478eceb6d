"""Three unit Gaussians, on which the best worst-class recall is 0.850."""

import numpy as np
import pandas as pd

CLASSES = ("common", "mid", "rare")
CENTRES = np.array([[0, 0], [2.5, 0], [0, 2.5]])
MIX = np.array([300, 60, 12]) / 372


def draw(sizes, rng, centres=CENTRES, classes=CLASSES):
    codes = np.repeat(np.arange(len(sizes)), sizes)
    points = centres[codes] + rng.standard_normal((len(codes), centres.shape[1]))
    frame = pd.DataFrame(points, columns=list("abcdefgh")[: centres.shape[1]])
    frame["label"] = np.array(classes, dtype=object)[codes]
    return frame.iloc[rng.permutation(len(frame))].reset_index(drop=True)


def training(seed=0, labeled=(300, 60, 12), unlabeled=(2419, 484, 97), **shape):
    rng = np.random.default_rng(seed)
    pool = draw(unlabeled, rng, **shape).assign(label=None)
    return pd.concat([draw(labeled, rng, **shape), pool], ignore_index=True)


def fresh(sizes=(5000, 5000, 5000), seed=1000, **shape):
    return draw(sizes, np.random.default_rng(seed), **shape)
