"""Our embedding against the plain float32 way with the same encoder, with no cache.

    python benchmarks/embedding.py dbpedia14/train.parquet -n 400

The file has a column `text`, or `image` with bytes. Time is that of one thread.
"""

import argparse
import io
import os
import time

import harness
import numpy as np
import pandas as pd
import torch
from PIL import Image

from everyclass.io.cells import image_in
from everyclass.modalities import MODALITIES, base
from everyclass.nn import device


def plain_texts(folder):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder), device="cpu")
    return lambda contents: model.encode([content.decode() for content in contents])


def plain_images(folder):
    from transformers import AutoModel

    from everyclass.modalities.image.encoder import normalisation, trained_size

    model, size = AutoModel.from_pretrained(folder).eval(), trained_size(folder)
    mean, spread = normalisation(folder)

    def pixels(content):
        picture = Image.open(io.BytesIO(content)).convert("RGB").resize(size, Image.BICUBIC)
        return torch.tensor((np.array(picture) / 255 - mean) / spread).float().permute(2, 0, 1)

    @torch.no_grad()
    def embed(contents):
        batches = torch.stack(list(map(pixels, contents))).split(32)
        return torch.cat([model(batch).pooler_output for batch in batches]).numpy()

    return embed


def timed(embed, contents):
    embed(contents[:2])
    started = time.process_time()
    vectors = embed(contents)
    return vectors, len(contents) / (time.process_time() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("-n", type=int, default=128)
    arguments = parser.parse_args()
    os.environ["EVERYCLASS_CACHE"] = "off"
    rows = pd.read_parquet(arguments.file).sample(arguments.n, random_state=0)
    kind = "text" if "text" in rows else "image"
    contents = [cell.encode() if kind == "text" else image_in(cell) for cell in rows[kind]]
    modality = MODALITIES[kind]
    found, folder = modality.find(modality.default_encoder)
    encoder = base.FrozenEncoder(found, modality)
    width = encoder.width
    ours, speed = timed(lambda some: encoder.embed(some, (len(some), width)).vectors, contents)
    plain, plain_speed = timed((plain_texts if kind == "text" else plain_images)(folder), contents)
    cosines = (ours * plain).sum(axis=1) / np.linalg.norm(plain, axis=1)
    precision = "bfloat16" if device.uses_bfloat16(device.best_device()) else "float32"
    figures = [f"{value:.2f}" for value in (speed, plain_speed, speed / plain_speed)]
    header = ["encoder", "precision", "ours a second", "plain", "ratio", "least cosine"]
    harness.print_table(header, [[found.name, precision, *figures, f"{cosines.min():.4f}"]])


if __name__ == "__main__":
    main()
