"""Trains a small network with PyTorch's optimizers, and saves each run in the given folder.

A file is a checkpoint from halfway, with the first and the last weights beside it.
"""

import copy
import os
import sys
from collections.abc import Callable

import torch
from torch import nn, optim

STEPS = 6


class Net(nn.Module):
    def __init__(self, sparse: bool) -> None:
        super().__init__()
        self.table = nn.Embedding(11, 4, padding_idx=3, sparse=sparse)
        self.hidden = nn.Linear(4, 6)
        self.drop = nn.Dropout(0.0)
        self.head = nn.Linear(6, 3)

    def loss(self, batch: int) -> torch.Tensor:
        ids = (torch.arange(8) ** 2 + 2 * batch) % 11
        x = self.table(ids.reshape(2, 4)).reshape(8, 4) + self.table(ids // 2)
        return nn.functional.mse_loss(self.head(self.hidden(x).tanh()), torch.arange(24.0).reshape(8, 3).sin())

    def ranked(self, rank: int) -> list[nn.Parameter]:
        return [p for p in self.parameters() if p.ndim == rank]

    def layers(self) -> list[nn.Parameter]:
        return [*self.hidden.parameters(), *self.head.parameters()]


class Lion(optim.Optimizer):
    def __init__(self, net: Net) -> None:
        super().__init__(net.parameters(), {"lr": 0.01, "weight_decay": 0.1})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        for p in group["params"]:
            mean = self.state[p].setdefault("exp_avg", torch.zeros_like(p))
            p -= group["lr"] * (mean.lerp(p.grad, 0.1).sign() + group["weight_decay"] * p)
            mean.lerp_(p.grad, 0.01)


def grouped(net: Net) -> list[optim.Optimizer]:
    groups: list[dict[str, object]] = [
        {"params": [net.hidden.weight, net.head.weight]},
        {"params": net.ranked(1), "weight_decay": 0.0},
        {"params": [net.table.weight], "lr": 0.005},
    ]
    return [optim.AdamW(groups, 0.05, weight_decay=0.2)]


def tuned_muon(net: Net) -> list[optim.Optimizer]:
    muon = optim.Muon([net.hidden.weight, net.head.weight], 0.02, 0.0, 0.8, False, (3.0, -3.2, 1.2), ns_steps=3, adjust_lr_fn="match_rms_adamw")
    return [muon, optim.AdamW([net.table.weight, *net.ranked(1)], 0.02, (0.8, 0.9), weight_decay=0.0)]


RUNS: dict[str, Callable[[Net], list[optim.Optimizer]]] = {
    "sgd": lambda n: [optim.SGD(n.parameters(), 0.1, momentum=0.9, dampening=0.3)],
    "sgd_cosine": lambda n: [optim.SGD(n.parameters(), 0.1, momentum=0.9, nesterov=True)],
    "adam": lambda n: [optim.Adam(n.parameters(), 0.05, (0.8, 0.9), weight_decay=0.1, amsgrad=True)],
    "adamw_cosine": grouped,
    "rmsprop": lambda n: [optim.RMSprop(n.parameters(), 0.01, momentum=0.5, centered=True)],
    "adagrad": lambda n: [optim.Adagrad(n.parameters(), 0.1, lr_decay=0.1)],
    "lion": lambda n: [Lion(n)],
    "muon": lambda n: [optim.Muon(n.ranked(2), 0.02), optim.AdamW(n.ranked(1), 0.02, weight_decay=0.1)],
    "muon_tuned": tuned_muon,
    "lbfgs": lambda n: [optim.LBFGS(n.parameters(), 0.5, max_iter=4, history_size=3)],
    "lbfgs_wolfe": lambda n: [optim.LBFGS(n.parameters(), 1, max_iter=5, history_size=3, line_search_fn="strong_wolfe")],
    "lbfgs_long": lambda n: [optim.LBFGS(n.parameters(), 40, 3, 12, history_size=3, line_search_fn="strong_wolfe")],
    "lbfgs_short": lambda n: [optim.LBFGS(n.parameters(), 0.001, 3, 8, history_size=3, line_search_fn="strong_wolfe")],
    "sparse_sgd": lambda n: [optim.SGD(n.parameters(), 0.1)],
    "sparse_adagrad": lambda n: [optim.Adagrad(n.parameters(), 0.1, lr_decay=0.1)],
    "sparse_adam": lambda n: [optim.SparseAdam([n.table.weight], 0.05, eps=1e-3), optim.Adam(n.layers(), 0.05, eps=1e-3)],
}


def train(name: str) -> dict[str, object]:
    torch.manual_seed(0)
    net = Net(name.startswith("sparse"))
    optimizers = RUNS[name](net)
    schedules = [optim.lr_scheduler.CosineAnnealingLR(o, STEPS) for o in optimizers if name.endswith("cosine")]
    saved: dict[str, object] = {"start": copy.deepcopy(net.state_dict())}

    def backward(batch: int) -> torch.Tensor:
        net.zero_grad()
        loss = net.loss(batch)
        loss.backward()  # type: ignore[no-untyped-call]
        return loss

    for step in range(STEPS):
        if step == STEPS // 2:
            saved["model"] = copy.deepcopy(net.state_dict())
            for key, optimizer in zip(["optimizer_state_dict", "second"], optimizers, strict=False):
                saved[key] = copy.deepcopy(optimizer.state_dict())
        if name.startswith("lbfgs"):
            saved["loss"] = optimizers[0].step(lambda: backward(0).item())
            continue
        backward(step)
        for optimizer in optimizers:
            optimizer.step()
        for schedule in schedules:
            schedule.step()
    saved["end"] = net.state_dict()
    return saved


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    for run in RUNS:
        torch.save(train(run), os.path.join(sys.argv[1], run + ".pt"))
    torch.save(train("adam")["optimizer_state_dict"], os.path.join(sys.argv[1], "alone.pt"))
