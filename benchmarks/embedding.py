"""Our ways to embed against the plain float32 loop with the same encoder: speed, and cost in score.

    python benchmarks/embedding.py dbpedia14/train.parquet:20 cifar10/train.parquet:20 --sizes 168

Each set is FILE:ROWS, with ROWS of each class, and has a column `text`, or `image` with bytes. Time
is that of one thread, with no cache. The score is the accuracy of a logistic regression that is
fitted on a third of the rows, over 20 draws.
"""

import argparse
import io
import os
import time
from dataclasses import replace
from pathlib import Path

import harness
import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from everyclass.io.cells import image_in
from everyclass.modalities import MODALITIES
from everyclass.nn import device
from everyclass.settings import Settings


def plain_texts(folder):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder), device="cpu")
    return lambda contents: model.encode([content.decode() for content in contents])


def plain_images(folder):
    from transformers import AutoModel

    from everyclass.modalities.image.encoder import configured_scaling

    model, (size, mean, spread, _) = AutoModel.from_pretrained(folder), configured_scaling(folder)

    def pixels(content):
        picture = Image.open(io.BytesIO(content)).convert("RGB").resize(size, Image.BICUBIC)
        return torch.tensor((np.array(picture) / 255 - mean) / spread).float().permute(2, 0, 1)

    @torch.no_grad()
    def embed(contents):
        batches = torch.stack(list(map(pixels, contents))).split(32)
        return torch.cat([model(batch).pooler_output for batch in batches]).numpy()

    return embed


def ways(kind, sizes):
    """By name, each a function from contents to vectors. The plain one is first."""
    modality = MODALITIES[kind]
    pin, folder = modality.find(modality.default_encoder)

    def column(**settings):
        return modality.columns[0](kind).equipped(pin, Settings(**settings))

    if kind == "text":  # the plain way reads only a text's first window, so ours does here
        columns = {"ours": replace(column(), windows=1), "static": column(encoder="static")}
    else:
        columns = {"ours": column()} | {f"{side} px": column(image_size=side) for side in sizes}
    return {"plain": (plain_texts if kind == "text" else plain_images)(folder)} | {
        name: lambda contents, own=own: own.embed(contents, len(contents)).vectors
        for name, own in columns.items()
    }


def accuracy(vectors, labels):
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.01))
    draws = StratifiedShuffleSplit(20, train_size=1 / 3, random_state=0)
    return cross_val_score(model, vectors, labels, cv=draws).mean()


def measure(named, sizes):
    file, _, count = named.rpartition(":")
    rows = pd.read_parquet(file).sample(frac=1, random_state=0).groupby("label").head(int(count))
    kind = "text" if "text" in rows else "image"
    contents = [cell.encode() if kind == "text" else image_in(cell) for cell in rows[kind]]
    os.environ.pop("EVERYCLASS_CACHE", None)  # static vectors are distilled once, and not timed
    found, plain = ways(kind, sizes), None
    os.environ["EVERYCLASS_CACHE"] = "off"
    for way, embed in found.items():
        embed(contents[:2])
        started = time.process_time()
        vectors = normalize(embed(contents))
        speed = len(contents) / (time.process_time() - started)
        plain = plain or (vectors, speed)
        yield {
            "set": Path(file).parent.name,
            "rows": len(rows),
            "way": way,
            "rows a second": round(speed, 1),
            "times plain": round(speed / plain[1], 2),
            "least cosine": round(float((vectors * plain[0]).sum(axis=1).min()), 4),
            "accuracy": round(accuracy(vectors, rows["label"].to_numpy(str)), 3),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--sizes", nargs="*", type=int, default=[])
    parser.add_argument("--csv", type=Path, help="add the rows to this file")
    arguments = parser.parse_args()
    found = pd.DataFrame(row for one in arguments.sets for row in measure(one, arguments.sizes))
    found["ours in"] = "bfloat16" if device.uses_bfloat16(device.best_device()) else "float32"
    harness.print_table(list(found), found.to_numpy().tolist())
    if arguments.csv:
        found.to_csv(arguments.csv, mode="a", header=not arguments.csv.exists(), index=False)


if __name__ == "__main__":
    main()
