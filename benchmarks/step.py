"""The time of a training step, against the textbook's.

WRN-28-2 on 64 + 256 + 256 images. They are made up, and the mask is set to keep a given share.
Time is that of one thread, or of the clock on a GPU, in the fastest of the timed steps.
"""

import argparse
import os
import sys
import time
from contextlib import nullcontext
from unittest.mock import patch

import harness
import numpy as np
import pandas as pd
import torch
from textbook import textbook_step

import everyclass
from everyclass.modalities.image.network import convolving
from everyclass.nn.device import best_device, uses_bfloat16
from everyclass.recipes import RECIPES
from everyclass.settings import PRECISION
from everyclass.training.gradient import end_to_end

HEADER = ["step", "precision", "seconds", "times faster"]
TOKENS = {"imdb10": 270, "imdb100": 270, "dbpedia14": 64}  # about those data sets' means


class SetUp(Exception):
    """Carries the loop out of `fit`, before its first step."""


def loop_from(*data, **knobs):
    def stop(loop, *_):
        raise SetUp(loop)

    try:
        with patch.object(end_to_end, "run_loop", stop):
            everyclass.fit(*data, **knobs)
    except SetUp as stopped:
        return stopped.args[0]


def loop_of(recipe, kept, fraction=1, is_exact=True):
    """Unless it `is_exact`, it has the recipe's network and batch, and the default step."""
    rng, preset = np.random.default_rng(0), RECIPES[recipe]
    labels = [f"c{row % 10}" if row < 200 else None for row in range(600)]
    knobs = {name: preset[name] // fraction for name in ("batch_size", "unlabeled_batch_size")}
    knobs |= {"recipe": recipe} if is_exact else {"encoder": preset["encoder"]}
    if recipe in TOKENS:
        words = rng.choice(["good", "film", "river", "was"], (600, TOKENS[recipe] - 2))
        rows, knobs["augment"] = pd.Series(map(" ".join, words), name="text").to_frame(), "noise"
    else:
        rows = rng.integers(256, size=(600, 32, 32, 3), dtype=np.uint8)
    loop = loop_from(rows, labels, **knobs)
    select = loop.loss.select

    def keeping(*given):
        targets, keep = select(*given)
        places = torch.arange(keep.shape[-1], device=keep.device).expand_as(keep)
        return targets, places < round(kept * keep.shape[-1])

    loop.loss.select = keeping
    loop.history.entries.append({"pseudo_labeled": [1], "kept": [kept]})
    return loop


def seconds_a_step(loop, steps, step=None):
    def now():
        if loop.device.type == "cpu":
            return time.process_time()
        torch.accelerator.synchronize()
        return time.monotonic()

    times = []
    with nullcontext() if step else convolving():
        for number in range(steps + 1):
            started = now()
            (step or type(loop).step)(loop, number, 0.0)
            times.append(now() - started)
    return min(times[1:])


def against_the_textbook(steps, compiles=False, fraction=1, kept=0.7):
    """The rows of a table under HEADER."""
    device = best_device()
    kinds = {"default": (False, None), "recipe": (True, None)}
    if compiles:
        kinds["default, compiled"] = False, "default"
    if compiles and device.type == "cuda":
        kinds["default, CUDA graphs"] = False, "reduce-overhead"
    with patch.dict(os.environ, {PRECISION: "float32"}):
        plain = loop_of("cifar10", kept, fraction)
    plain.network.scorer.lay_out(torch.contiguous_format)
    baseline = seconds_a_step(plain, steps, textbook_step)
    rows = [["textbook", "float32", f"{baseline:.3g}", "1.0"]]
    for precision in ["float32"] + ["bfloat16"] * uses_bfloat16(device):
        for name, (is_exact, mode) in kinds.items():
            with patch.dict(os.environ, {PRECISION: precision}):
                loop = loop_of("cifar10", kept, fraction, is_exact)
            if mode:
                loop.network.compile(mode=mode)
            seconds = seconds_a_step(loop, steps)
            rows.append([name, precision, f"{seconds:.3g}", f"{baseline / seconds:.1f}"])
            print(*rows[-1], file=sys.stderr)
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3, help="timed, after one that is not")
    parser.add_argument("--kept", type=float, default=0.7, help="the share that passes the mask")
    parser.add_argument("--fraction", type=int, default=1, help="time this part of the batch")
    parser.add_argument("--compile", action="store_true", help="also try torch.compile")
    arguments = parser.parse_args()
    rows = against_the_textbook(
        arguments.steps, arguments.compile, arguments.fraction, arguments.kept
    )
    harness.print_table(HEADER, rows)


if __name__ == "__main__":
    main()
