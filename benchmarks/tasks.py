"""Cut a task from a public data set: a few labeled rows, a pool of unlabeled ones, and test rows.

The folder gets train.parquet, where the pool's labels are null; truth.parquet, with the label of
each of those rows; test.parquet; and val.parquet if the task holds rows out for validation.
Name it TASK-SEED for compare.py.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import public_data
from public_data import DATA_SETS, DataError

COLD_START_POOL = 3000


@dataclass(frozen=True)
class Share:
    """Every row is used, and this share of each class, but at least three rows, is labeled."""

    data_set: str
    share: float

    def sizes(self, totals):
        labeled = np.clip(np.rint(totals * self.share).astype(int), 3, totals)
        return np.column_stack([labeled, totals - labeled, np.zeros_like(totals)])

    def __str__(self):
        return f"{self.share:.0%} of each class labeled"


@dataclass(frozen=True)
class Tail:
    """Classes shrink geometrically in the order of their names. Each pair is the size of the first
    class and the imbalance ratio, which is that size over the last class's."""

    data_set: str
    labeled: tuple[int, int]
    pool: tuple[int, int]
    val: int = 0

    def sizes(self, totals):
        last = len(totals) - 1
        parts = self.labeled, self.pool, (self.val, 1)
        return np.array(
            [[int(head * ratio ** (-k / last)) for head, ratio in parts] for k in range(last + 1)]
        )

    def __str__(self):
        (labeled, pool), val = self.sizes(range(2)).T[:2], self.val
        return "{} to {} labeled, {} to {} in the pool, {} to validate".format(*labeled, *pool, val)


TASKS = {
    "adult": Share("adult", 0.02),
    "covertype": Share("covertype", 0.15),
    "letter": Tail("letter", labeled=(150, 20), pool=(400, 20)),
    "page_blocks": Share("page_blocks", 0.15),
    "satellite": Share("satellite", 0.05),
    "shuttle": Share("shuttle", 0.02),
    "thyroid": Share("thyroid", 0.15),
    "wine_quality": Share("wine_quality", 0.15),
    "yeast": Share("yeast", 0.3),
    "banking77": Share("banking77", 0.1),
    "clinc150": Tail("clinc150", labeled=(30, 10), pool=(70, 10)),
    "dbpedia14": Tail("dbpedia14", labeled=(300, 100), pool=(900, 100), val=100),
    "goemotions": Share("goemotions", 0.03),
    "imdb10": Tail("imdb", labeled=(910, 10), pool=(11_000, 10), val=250),
    "imdb100": Tail("imdb", labeled=(1000, 100), pool=(11_000, 100), val=250),
    "trec": Share("trec", 0.08),
    "cifar10": Tail("cifar10", labeled=(1500, 100), pool=(3000, 100), val=500),
    "cifar10_flat_pool": Tail("cifar10", labeled=(1500, 100), pool=(500, 1), val=500),
    "cifar100": Tail("cifar100", labeled=(94, 10), pool=(376, 10), val=30),
    "fashion": Tail("fashion_mnist", labeled=(500, 100), pool=(1800, 100), val=200),
}


def draw_by_class(labels, task, seed):
    """The positions of the training rows, of the labeled ones among them, and of the validation
    rows. Every published figure depends on the order of these draws."""
    random = np.random.default_rng(seed)
    classes = dict(sorted(labels.groupby(labels).indices.items()))
    sizes = task.sizes(np.array([len(positions) for positions in classes.values()]))
    dealt = []
    for (name, positions), ends in zip(classes.items(), sizes.cumsum(axis=1), strict=True):
        if ends[-1] > len(positions):
            raise DataError(
                f"The task takes {ends[-1]:,} rows of {name!r}, and {task.data_set} has "
                f"{len(positions):,}. Give --data a folder with the whole data set."
            )
        dealt.append(np.split(random.permutation(positions), ends)[:3])
    labeled, pool, val = map(np.concatenate, zip(*dealt, strict=True))
    return random.permutation(np.r_[labeled, pool]), labeled, random.permutation(val)


def draw_at_random(total, labels, seed):
    """The same three for a cold start, where a class may get no label at all."""
    if not 0 < labels <= total:
        raise DataError(f"--labels must be from 1 to {total:,}, the number of training rows.")
    train = np.random.RandomState(seed).permutation(total)[: labels + COLD_START_POOL]
    return train, train[:labels], []


def cut(name, seed=0, labels=None, data=public_data.FOLDER):
    """The task's frames by name: train, truth, test, and val if it has one."""
    task = TASKS[name]
    rows, test = public_data.load(task.data_set, data)
    if labels is None:
        train, labeled, val = draw_by_class(rows["label"], task, seed)
    else:
        train, labeled, val = draw_at_random(len(rows), labels, seed)
    shown = pd.Series(rows["label"].iloc[labeled], dtype="string")
    parts = {
        "train": rows.assign(label=shown).iloc[train],
        "truth": rows[["label"]].iloc[train],
        "test": test,
        "val": rows.iloc[val],
    }
    return {part: frame.reset_index(drop=True) for part, frame in parts.items() if len(frame)}


def thinned(parts, most_pool=None, most_test=None, deal=0):
    """Fewer rows, where embedding all of them takes too long: the first of the pool, and the first
    test rows of each class. `deal` hands each class's labels to other rows of these, which is
    another draw of labels at no more embedding.
    """
    is_pool, test = parts["train"]["label"].isna(), parts["test"]
    is_kept = ~is_pool | (is_pool.cumsum() <= (most_pool or len(is_pool)))
    parts = parts | {name: parts[name][is_kept] for name in parts.keys() & {"train", "truth"}}
    if deal:
        random, truth = np.random.default_rng(deal), parts["truth"]["label"]
        is_pool = is_pool[is_kept].groupby(truth).transform(random.permutation)
        parts["train"] = parts["train"].assign(label=truth.astype("string").mask(is_pool))
    return parts | {"test": test.groupby("label").head(most_test or len(test))}


def write(parts, out):
    out = Path(out)
    out.mkdir(parents=True, exist_ok=True)
    # One left by an earlier cut could hold rows that are now trained on.
    (out / "val.parquet").unlink(missing_ok=True)
    for part, frame in parts.items():
        frame.to_parquet(out / f"{part}.parquet", index=False)


def print_list():
    for name, task in TASKS.items():
        data_set = DATA_SETS[task.data_set]
        print(f"{name} ({data_set.modality}): {task}")
        print(f"    By {data_set.credit}. Licence: {data_set.licence}.")
        for file, address in data_set.files.items():
            print(f"    {task.data_set}/{file} from {address}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", nargs="?", choices=TASKS, metavar="TASK")
    parser.add_argument("--out", type=Path, metavar="DIR", help="the task's folder")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--labels",
        type=int,
        metavar="N",
        help=f"a cold start: N random labels, and a pool of up to {COLD_START_POOL:,} rows",
    )
    parser.add_argument("--most-pool", type=int, metavar="N", help="keep this many of the pool")
    parser.add_argument("--most-test", type=int, metavar="N", help="test rows to keep of a class")
    parser.add_argument("--deal", type=int, default=0, help="a seed to label other rows of these")
    parser.add_argument(
        "--data",
        type=Path,
        default=public_data.FOLDER,
        metavar="FOLDER",
        help="has a subfolder for each data set, with train.parquet and test.parquet or the "
        "publisher's files; what is missing is fetched into it (default: %(default)s)",
    )
    parser.add_argument("--list", action="store_true", help="the tasks, their credits and files")
    arguments = parser.parse_args()
    if arguments.list:
        return print_list()
    if not (arguments.task and arguments.out):
        parser.error("name a task and its --out folder; --list shows the tasks")
    if arguments.seed < 0:
        parser.error("--seed must be 0 or more")
    try:
        parts = cut(arguments.task, arguments.seed, arguments.labels, arguments.data)
        fewer = arguments.most_pool, arguments.most_test, arguments.deal
        write(thinned(parts, *fewer), arguments.out)
    except (DataError, OSError) as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
