"""The time of a training step, against the textbook's.

WRN-28-2 on 64 + 256 + 256 images. They are made up, and the mask is set to keep a given share.
Time is that of one thread, or of the clock on a GPU.
"""

import argparse
import os
import sys
import time
from contextlib import nullcontext

import harness
import numpy as np
import pandas as pd
import torch
from textbook import textbook_step

import everyclass
from everyclass.nn.device import best_device, reusing_memory, uses_bfloat16
from everyclass.recipes import RECIPES
from everyclass.settings import PRECISION
from everyclass.training.gradient import end_to_end

TOKENS = {"imdb10": 270, "imdb100": 270, "dbpedia14": 64}  # about those data sets' means


class SetUp(Exception):
    """Carries the loop out of `fit`, before its first step."""


def loop_of(recipe, kept, fraction=1):
    def stop(loop, *_):
        raise SetUp(loop)

    rng, preset, end_to_end.run_loop = np.random.default_rng(0), RECIPES[recipe], stop
    labels = [f"c{row % 10}" if row < 200 else None for row in range(600)]
    knobs = {name: preset[name] // fraction for name in ("batch_size", "unlabeled_batch_size")}
    if recipe in TOKENS:
        words = rng.choice(["good", "film", "river", "was"], (600, TOKENS[recipe] - 2))
        rows, knobs["augment"] = pd.Series(map(" ".join, words), name="text").to_frame(), "noise"
    else:
        rows = rng.integers(256, size=(600, 32, 32, 3), dtype=np.uint8)
    try:
        everyclass.fit(rows, labels, recipe=recipe, **knobs)
    except SetUp as stopped:
        (loop,) = stopped.args
    select = loop.loss.select

    def keeping(*given):
        targets, keep = select(*given)
        places = torch.arange(keep.shape[-1], device=keep.device).expand_as(keep)
        return targets, places < round(kept * keep.shape[-1])

    loop.loss.select = keeping
    return loop


def seconds_a_step(loop, steps, step=None):
    def now():
        if loop.device.type == "cpu":
            return time.process_time()
        torch.accelerator.synchronize()
        return time.monotonic()

    times = []
    with nullcontext() if step else reusing_memory():
        for number in range(steps + 1):
            started = now()
            (step or type(loop).step)(loop, number, 0.0)
            times.append(now() - started)
    return float(np.median(times[1:]))


def against_the_textbook(steps, compiles):
    precisions = ["float32"] + ["bfloat16"] * uses_bfloat16(best_device())
    os.environ[PRECISION] = "float32"
    plain = loop_of("cifar10", 0.7)
    plain.network.scorer.lay_out(torch.contiguous_format)
    baseline = seconds_a_step(plain, steps, textbook_step)
    rows = [["textbook", "float32", "any", f"{baseline:.2f}", "1.0"]]
    for precision in precisions:
        os.environ[PRECISION] = precision
        for kept, is_compiled in [(0.7, False), (1.0, False)] + [(0.7, True)] * compiles:
            loop = loop_of("cifar10", kept)
            if is_compiled:
                loop.network.compile()
            seconds, name = seconds_a_step(loop, steps), "ours" + ", compiled" * is_compiled
            figures = f"{kept:.0%}", f"{seconds:.2f}", f"{baseline / seconds:.1f}"
            rows.append([name, precision, *figures])
            print(*rows[-1], file=sys.stderr)
    harness.print_table(["step", "precision", "rows kept", "seconds", "times faster"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3, help="timed, after one that is not")
    parser.add_argument("--compile", action="store_true", help="also try torch.compile")
    arguments = parser.parse_args()
    against_the_textbook(arguments.steps, arguments.compile)


if __name__ == "__main__":
    main()
