"""Fit and predict at one and ten times the size, and with a thousand classes."""

import argparse
import tempfile
from pathlib import Path

from processes import measure

# Made in a process of its own: a child's peak memory starts from its parent's.
MAKE = """
import sys, numpy as np, pyarrow as pa, pyarrow.csv
path, (rows, columns, classes, labeled) = sys.argv[1], map(float, sys.argv[2:])
rng, columns, classes = np.random.default_rng(0), int(columns), int(classes)
centres = rng.normal(size=(classes, columns)) * (2 if classes < 100 else 7) / columns**0.5
shares, writer = np.geomspace(1, 0.02 if classes < 100 else 0.2, classes), None
for start in range(0, int(rows), 100_000):
    size = min(100_000, int(rows) - start)
    codes = rng.choice(classes, size, p=shares / shares.sum())
    values = (centres[codes] + rng.normal(size=(size, columns))).round(3)
    names = pa.array(np.char.add("c", codes.astype(str)), mask=rng.random(size) >= labeled)
    table = pa.table({**{f"x{i}": values[:, i] for i in range(columns)}, "label": names})
    writer = writer or pa.csv.CSVWriter(path, table.schema)
    writer.write_table(table)
writer.close()
"""
# The like model: as many extra trees, of the same size, as `--learner forest --method csl` keeps.
PEER_FIT = """
import sys, joblib, pandas
from sklearn.ensemble import ExtraTreesClassifier
rows = pandas.read_csv(sys.argv[1]).dropna(subset="label")
forest = ExtraTreesClassifier(300, criterion="entropy", max_features=0.6, n_jobs=-1)
rows = rows.sample(frac=0.8, random_state=0)
joblib.dump(forest.fit(rows.drop(columns="label"), rows["label"]), sys.argv[2])
"""
PEER_PREDICT = """
import sys, joblib, pandas
forest, rows = joblib.load(sys.argv[1]), pandas.read_csv(sys.argv[2])
probabilities = forest.predict_proba(rows[forest.feature_names_in_])
out = pandas.DataFrame(probabilities, columns=forest.classes_)
out.add_prefix("p_").assign(prediction=out.idxmax(axis=1)).to_csv(sys.argv[3], index=False)
"""


def show(name, usage):
    print(f"| {name} | {usage.seconds:.1f} | {usage.megabytes:.0f} |", flush=True)


def everyclass(*arguments):
    return measure("-m", "everyclass", *arguments)


def fit(folder):
    for rows in (100_000, 1_000_000):
        measure("-c", MAKE, folder / "fit.csv", rows, 50, 5, 0.02)
        usage = everyclass("fit", folder / "fit.csv", "--out", folder / f"model-{rows}")
        show(f"fit, {rows:,} rows of 50 columns, 2% labeled", usage)


def predict(folder):
    train, new, out = folder / "train.csv", folder / "new.csv", folder / "out.csv"
    measure("-c", MAKE, train, 1000, 10, 5, 1)
    everyclass("fit", train, "--out", folder / "forest", "--learner", "forest", "--method", "csl")
    measure("-c", PEER_FIT, train, folder / "peer")
    for rows in (1_000_000, 10_000_000):
        measure("-c", MAKE, new, rows, 10, 5, 0)
        usage = everyclass("predict", folder / "forest", new, "--out", out)
        show(f"predict, {rows:,} rows of 10 columns", usage)
        if rows == 1_000_000:
            show(
                "the same with pandas and scikit-learn",
                measure("-c", PEER_PREDICT, folder / "peer", new, out),
            )


def classes(folder):
    measure("-c", MAKE, folder / "many.csv", 30_000, 30, 1000, 0.5)
    usage = everyclass("fit", folder / "many.csv", "--out", folder / "many")
    show("fit, 1,000 classes, 30,000 rows of 30 columns, half labeled", usage)


def main():
    parts = {part.__name__: part for part in (fit, predict, classes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    print("| run | seconds | peak MB |\n| --- | --- | --- |")
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
