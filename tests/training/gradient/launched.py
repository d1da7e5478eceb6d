"""The real command, which leaves its last state behind, and can die in the middle of a step."""

import os
import sys

import torch

from everyclass.cli import main
from everyclass.training.gradient import checkpoints, loop

RANK = os.environ.get("RANK", "0")
dying_rank, _, number = sys.argv.pop(1).partition(":")
step, run = loop.Loop.step, loop.Loop.run


def dying(self, count, done):
    step(self, count, done)
    if count == 7 and dying_rank == RANK:
        os.kill(os.getpid(), int(number))


def leaving_state(self, *arguments):
    run(self, *arguments)
    torch.save([self.average.state_dict(), self.loss.state_dict()], f"state-{RANK}.pt")


if number == "9":
    checkpoints._SECONDS_BETWEEN, checkpoints._MOST_TIME_SAVING = 0, 1e9
loop.Loop.step, loop.Loop.run = dying, leaving_state
main()
