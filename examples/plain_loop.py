"""Cost-sensitive self-training in a plain PyTorch loop, on three overlapping classes.

Run it with `python examples/plain_loop.py`. The best worst recall that is possible here is 0.85.
"""

import torch
from torch import nn

from everyclass.nn import CSSTLoss

CENTRES = torch.tensor([[0.0, 0.0], [2.5, 0.0], [0.0, 2.5]])
STEPS = 400


def draw(*sizes):
    labels = torch.repeat_interleave(torch.tensor(sizes))
    return CENTRES[labels] + torch.randn(len(labels), 2), labels


def train(uses_csst):
    torch.manual_seed(0)
    (inputs, labels), (held_inputs, held_labels) = draw(300, 60, 12), draw(50, 50, 50)
    pool, _ = draw(2400, 480, 96)
    network = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 3))
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    criterion = CSSTLoss("min-recall", prior=labels.bincount())

    for step in range(1, STEPS + 1):
        batch = torch.randint(len(labels), (128,))
        scores = network(inputs[batch])
        if uses_csst:
            unlabeled = pool[torch.randint(len(pool), (256,))]
            with torch.no_grad():
                weak = network(unlabeled)
            strong = network(unlabeled + 0.3 * torch.randn_like(unlabeled))
            loss = criterion(scores, labels[batch], weak, strong)
        else:
            loss = nn.functional.cross_entropy(scores, labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if uses_csst and step % 20 == 0:
            with torch.no_grad():
                criterion.update(network(held_inputs), held_labels)
    return network


def worst_recall(network):
    inputs, labels = draw(5000, 5000, 5000)
    is_right = network(inputs).argmax(-1) == labels
    return (labels[is_right].bincount(minlength=3) / labels.bincount()).min().item()


if __name__ == "__main__":
    print(f"cross-entropy: worst recall {worst_recall(train(uses_csst=False)):.3f}")
    print(f"CSSTLoss: worst recall {worst_recall(train(uses_csst=True)):.3f}")
