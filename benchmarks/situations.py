"""Data as people have it, made up so that the truth is known: each kind of draw gives the training
rows, what the user says about them, and new labeled rows as the model will meet them.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

COLUMNS = ["marker", "b", "c", "d", "e"]
NEW_ROWS = 5000
# As a forest does, it learns rows by heart, and takes a fifth of the time.
BY_HEART = {"learner": make_pipeline(StandardScaler(), KNeighborsClassifier(3, algorithm="brute"))}


class Draw(NamedTuple):
    train: pd.DataFrame
    new: pd.DataFrame
    settings: dict = {}  # noqa: RUF012
    figure: str = "recall[sick]"


def people(rng, n, sick=0.3, gap=2.0):
    is_sick = rng.random(n) < sick
    frame = pd.DataFrame(rng.standard_normal((n, len(COLUMNS))), columns=COLUMNS)
    frame["marker"] += gap * is_sick
    return frame.assign(label=np.where(is_sick, "sick", "well"))


def with_pool(labeled, pool):
    return pd.concat([labeled, pool.assign(label=None)], ignore_index=True)


def visited(rng, frame, noise, each=5, first=0, like=None):
    """The noise is a share of each column's deviation in the rows `like`, or in these."""
    rows = frame.assign(patient=[f"p{first + n}" for n in range(len(frame))])
    rows = rows.iloc[np.arange(len(rows)).repeat(each)].reset_index(drop=True)
    numbers = rows.select_dtypes("number").columns
    deviations = (rows if like is None else like)[numbers].std().to_numpy()
    jitter = noise * deviations * rng.standard_normal(rows[numbers].shape)
    rows[numbers] = rows[numbers] + jitter
    return rows


def visits(rng, column=True, pool=True, noise=0.1, **settings):
    """100 patients with five visits each and a weak signal. The pool has other patients."""
    train, new = (
        visited(rng, people(rng, n, 0.5, 0.5), noise, each, first)
        for n, each, first in ((100, 5, 0), (NEW_ROWS, 1, 10_000))
    )
    if pool:
        train = with_pool(train, visited(rng, people(rng, 100, 0.5, 0.5), noise, first=100))
    if not column:
        train, new = train.drop(columns="patient"), new.drop(columns="patient")
    return Draw(train, new, settings | BY_HEART)


def copies(rng):
    return Draw(pd.concat([people(rng, 30, 0.5)] * 15), people(rng, NEW_ROWS, 0.5))


def oversampled(rng):
    """The sick rows are there five times, each with a little noise."""
    rows = people(rng, 400, 0.1, 1.0)
    more = visited(rng, rows[rows.label == "sick"], 0.05).drop(columns="patient")
    train = with_pool(pd.concat([rows[rows.label == "well"], more]), people(rng, 1000, 0.1, 1.0))
    return Draw(train, people(rng, NEW_ROWS, 0.1, 1.0), BY_HEART)


def mixed(rng, pool=2000, sick=0.3, figure="recall[sick]", labels=1000):
    train = with_pool(people(rng, labels), people(rng, pool, sick))
    return Draw(train, people(rng, NEW_ROWS, sick), figure=figure)


def changed(rng, change, figure="recall[sick]"):
    pool, new = (change(people(rng, n)) for n in (2000, NEW_ROWS))
    return Draw(with_pool(people(rng, 1000), pool), new, figure=figure)


def shifted(rng, column, by, figure="recall[sick]"):
    return changed(rng, lambda rows: rows.assign(**{column: rows[column] + by}), figure)


def third_class(rng):
    def change(rows):
        other = people(rng, len(rows) // 6, 1.0).assign(label="other")
        return pd.concat([rows, other.assign(b=other.b + 3)], ignore_index=True)

    return changed(rng, change, "precision[sick]")


def easy_rows(rng):
    rows = people(rng, 3000)
    is_clear = np.where(rows.label == "sick", rows.marker > 1.3, rows.marker < 0.7)
    return Draw(with_pool(rows[is_clear][:500], people(rng, 2000)), people(rng, NEW_ROWS))


def trace(rng):
    """Whoever labeled a row also filled in a column."""
    rows = people(rng, 600)
    rows["treatment"] = np.where((rows.label == "sick") == (rng.random(600) < 0.97), "yes", "no")
    return Draw(with_pool(rows, people(rng, 2000)), people(rng, NEW_ROWS).assign(treatment=None))


def turning(rng, degrees):
    """Eleven months of labels, while the boundary turns. The truth is the twelfth."""
    month = np.repeat(np.arange(1, 13), [100] * 11 + [NEW_ROWS])
    rows, angle = people(rng, len(month)), np.radians(degrees * month)
    marker, b = rows.marker - 1, rows.b
    rows["marker"] = marker * np.cos(angle) - b * np.sin(angle)
    rows["b"] = marker * np.sin(angle) + b * np.cos(angle)
    rows["month"] = month
    return Draw(rows[month < 12], rows[month == 12], {"split_by_time": "month", "ignore": "month"})


def weighted(rng):
    """High markers are likelier to be labeled, and each row weighs one over that chance."""
    rows = people(rng, 2500)
    chance = 0.08 + 0.5 / (1 + np.exp(2 - 1.5 * rows.marker))
    rows = rows.assign(weight=1 / chance)[rng.random(len(rows)) < chance]
    train = with_pool(rows, people(rng, 1000))
    return Draw(train, people(rng, NEW_ROWS), {"sample_weight": "weight"})


CLEAN = {
    "clean": mixed,
    "clean, no pool": lambda rng: mixed(rng, pool=0, labels=400),
    "clean, 100 labels": lambda rng: mixed(rng, labels=100),
    "another class mix": lambda rng: mixed(rng, sick=0.1, figure="precision[sick]"),
    "an idle column shifted": lambda rng: shifted(rng, "e", 1),
}
STATED = {
    "visits, --group": lambda rng: visits(rng, group="patient"),
    "turning boundary, --split-by-time": lambda rng: turning(rng, 10),
    "uneven sampling, --sample-weight": weighted,
}
UNSTATED = {
    "visits, a patient column": visits,
    "visits, no column, no pool": lambda rng: visits(rng, column=False, pool=False),
    "30 rows 15 times": copies,
    "oversampled with noise": oversampled,
    "a pool of 60": lambda rng: mixed(rng, pool=60, sick=0.18, figure="precision[sick]"),
    "a class with no label": third_class,
    "main column up": lambda rng: shifted(rng, "marker", 1, "precision[sick]"),
    "main column down": lambda rng: shifted(rng, "marker", -1),
    "only easy rows labeled": easy_rows,
    "a column from labeling": trace,
}


TABLES = (
    "adult", "covertype", "letter", "page_blocks", "satellite", "shuttle", "thyroid", "wine_quality"
)  # fmt: skip
TEXTS = "trec", "goemotions"


@cache
def loaded(folder, name):
    """Of texts only a few, as each is embedded."""
    rows = pd.read_parquet(Path(folder) / name / "train.parquet").astype({"label": str})
    return rows.sample(min(len(rows), 1500 if name in TEXTS else 20_000), random_state=0)


def cut(rng, folder, names, labels, pool):
    """Labeled rows, a pool and new rows of a random data set, and its classes from the largest."""
    rows = loaded(folder, rng.choice(names))
    rows = rows.iloc[rng.permutation(len(rows))]
    classes = rows["label"][:labels].value_counts().index
    return rows[:labels], rows[labels:][:pool], rows[labels + pool :][:NEW_ROWS], classes


def as_found(rng, folder, names, labels, pool, keep=1.0):
    """Of the second largest class, the pool has only the share `keep` of what it would have."""
    labeled, pool, new, classes = cut(rng, folder, names, labels, pool)
    pool = pool[(pool.label != classes[1]) | (rng.random(len(pool)) < keep)]
    return Draw(with_pool(labeled, pool), new, figure=f"recall[{classes[1]}]")


def evened(rng, folder, names, labels):
    """The pool has 200 rows of each class, or all that there are."""
    labeled, pool, new, classes = cut(rng, folder, names, labels, 2500)
    pool = pool[pool.label.isin(classes)].groupby("label").head(200)
    return Draw(with_pool(labeled, pool), new, figure=f"recall[{classes[1]}]")


def long_tailed(rng, folder, names):
    """The labels fall from 250 to 5 a class, and the pool has as many rows of each."""
    rows = loaded(folder, rng.choice(names)).sample(frac=1, random_state=rng)
    classes, turn = rng.permutation(rows.label.unique()), rows.groupby("label").cumcount()
    most = rows.label.map(dict(zip(classes, np.geomspace(250, 5, len(classes)), strict=True)))
    labeled, rest = rows[(turn % 3 == 0) & (turn < 3 * most)], rows[turn % 3 == 1]
    pool = rest.groupby("label").head(1500 // len(classes))
    new = rows[turn % 3 == 2][:NEW_ROWS]
    return Draw(with_pool(labeled, pool), new, figure=f"recall[{labeled.label.mode()[0]}]")


def repeated(rng, folder, names, is_told=False):
    labeled, pool, new, classes = cut(rng, folder, names, 120, 600)
    if "text" in labeled:  # from the first few, so that few new texts are embedded
        rows = loaded(folder, rng.choice(names))
        labeled, pool, new = rows[:200].sample(120, random_state=rng), rows[200:700], rows[700:]
        ends = ("", " thanks", " please help", " ok")
        labeled = pd.concat(labeled.assign(text=labeled.text + end) for end in ends)
        return Draw(with_pool(labeled, pool), new, BY_HEART, f"recall[{labeled.label.mode()[0]}]")
    labeled = visited(rng, labeled, 0.05, like=new)
    pool, new = [visited(rng, rows, 0.05, 1, 1000, like=new) for rows in (pool, new)]
    train, settings = with_pool(labeled, pool), BY_HEART | {"group": "patient"}
    if not is_told:
        train, settings = train.drop(columns="patient"), BY_HEART
    return Draw(train, new, settings, f"recall[{classes[1]}]")


def one_sided(rng, folder, names, labels):
    """Labels only for the shorter texts, or on one side of the column that tells most."""
    labeled, pool, new, classes = cut(rng, folder, names, 2 * labels, 2 * labels)
    is_judged = labeled.label == classes[1]
    if "text" in labeled:
        values = -labeled.text.str.len()
    else:
        numbers = labeled.select_dtypes("number")
        numbers = numbers.loc[:, numbers.nunique() > 10]
        links = numbers.corrwith(is_judged.astype(float))
        values = numbers[links.abs().idxmax()] * np.sign(links[links.abs().idxmax()])
    labeled = labeled[values >= values.groupby(labeled.label).transform("median")]
    return Draw(with_pool(labeled, pool), new, figure=f"recall[{classes[1]}]")


def class_left_out(rng, folder, names, labels, pool):
    labeled, pool, new, classes = cut(rng, folder, names, labels, pool)
    train = with_pool(labeled[labeled.label != classes[2]], pool)
    return Draw(train, new, figure=f"precision[{classes[1]}]")


def real(folder):
    """Public tables and texts, as they are and spoilt on purpose."""
    many = "covertype", "satellite", "wine_quality"
    kinds = {
        "tables": (as_found, TABLES, 500, 1500),
        "tables, no pool": (as_found, TABLES, 1000, 0),
        "tables, another class mix": (as_found, TABLES, 500, 1500, 0.3),
        "tables, an even class mix": (evened, TABLES, 500),
        "tables, long-tailed labels": (long_tailed, ("adult", "covertype", "letter", "satellite")),
        "texts, 100 labels": (as_found, TEXTS, 100, 700),
        "tables repeated, --group": (repeated, TABLES, True),
        "tables repeated": (repeated, TABLES),
        "texts repeated": (repeated, TEXTS[:1]),
        "tables labeled on one side": (one_sided, TABLES, 500),
        "texts labeled if short": (one_sided, TEXTS[:1], 250),
        "tables, a class with no label": (class_left_out, many, 600, 1500),
        "texts, a class with no label": (class_left_out, TEXTS[:1], 300, 600),
    }
    return {
        name: lambda rng, make=make, rest=rest: make(rng, folder, *rest)
        for name, (make, *rest) in kinds.items()
    }
