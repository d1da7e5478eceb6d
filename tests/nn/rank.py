"""One of two processes that train together; `train` with one rank is what they must match."""

import sys
from datetime import timedelta

import torch

# If imported later, its default arguments keep the group alive, whose threads may abort the exit.
import torch.distributed.nn
from torch import nn

from everyclass.nn import CSSTLoss


def train(rank, n_ranks):
    torch.manual_seed(0)
    labels = torch.repeat_interleave(torch.tensor([28, 8, 4]))  # only the last rank sees class 2
    inputs, held = torch.eye(3)[labels] + torch.randn(2, 40, 3)
    pool = torch.cat([torch.zeros(20, 3), 30 * torch.randn(20, 3)])  # the first rank keeps none
    inputs, held, labels, pool = (t.chunk(n_ranks)[rank] for t in (inputs, held, labels, pool))
    network, loss = nn.Linear(3, 3), CSSTLoss("min-recall", [28, 8, 4])
    network.csst = loss
    wrapped = nn.parallel.DistributedDataParallel(network) if n_ranks > 1 else network
    optimizer, kept = torch.optim.SGD(network.parameters(), lr=0.01), 0
    for _ in range(10):
        scores, strong = wrapped(torch.cat([inputs, pool / 2])).split(len(labels))
        weak = network(pool).detach()
        kept += (weak.log_softmax(-1).amax(-1) >= -0.05).sum()
        optimizer.zero_grad()
        loss(scores, labels, weak, strong).backward()
        optimizer.step()
        with torch.inference_mode():
            loss.update(network(held), labels)
    return network.state_dict() | {"kept": kept}


if __name__ == "__main__":
    rank, store, out = int(sys.argv[1]), sys.argv[2], sys.argv[3]
    torch.distributed.init_process_group(
        "gloo", store, timeout=timedelta(seconds=120), world_size=2, rank=rank
    )
    torch.save(train(rank, 2), out)
    torch.distributed.destroy_process_group()
