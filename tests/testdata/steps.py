"""Trains whole networks with PyTorch in float64, from weights and data that a formula gives.

python steps.py NETWORK FILE    writes every tensor of one step in full
"""

import json
import math
import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import torchvision
from safetensors.torch import save_file
from torch import Tensor, nn

SKETCH = 64


def noise(name: str, *shape: int) -> Tensor:
    """Returns numbers spread evenly over [-1, 1), by SplitMix64. tests/steps_test.go has the same."""
    z: Any = (np.arange(math.prod(shape), dtype=np.uint64) + (zlib.crc32(name.encode()) << 32)) * 0x9E3779B97F4A7C15
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return torch.from_numpy((z >> 40).astype(np.float64) / 2**23 - 1).reshape(shape)


def labels(name: str, classes: int, *shape: int) -> Tensor:
    return ((noise(name, *shape) + 1) / 2 * classes).long()


def spelled(name: str) -> str:
    """Returns Spool's name for a tensor of a weight that is normalised."""
    for theirs, ours in (("original0", "_g"), ("original1", ""), ("original", ""), ("0._u", "_u"), ("0._v", "_v")):
        name = name.replace(f"parametrizations.weight.{theirs}", f"weight{ours}")
    return name


def filled(model: nn.Module) -> nn.Module:
    """Gives matrices a variance near 1/fan-in, and puts scales near 1 and shifts near 0."""
    for key, p in model.double().state_dict().items():
        name = spelled(key)
        if p.dim() > 1:
            p.copy_(noise(name, *p.shape) * math.sqrt(3 / p[0].numel()))
        elif p.dim() == 1:
            p.copy_(noise(name, *p.shape) / 4 + name.endswith(("weight", "var")))
    return model


def sketch(x: Tensor) -> Tensor:
    """Adds the elements, with random signs, into 64 sums, which keeps distances to within about 10%."""
    terms = x.flatten() * torch.where(noise("sketch", x.numel()) < 0, -1, 1)
    return F.pad(terms, (0, -len(terms) % SKETCH)).reshape(-1, SKETCH).sum(0)


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(11, 16)
        self.position = nn.Parameter(torch.zeros(6, 16))
        self.block = nn.TransformerEncoderLayer(16, 4, 32, 0, "gelu", batch_first=True, norm_first=True)
        self.norm = nn.LayerNorm(16)
        self.head = nn.Linear(16, 11)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.block(self.embed(tokens) + self.position, torch.ones(6, 6, dtype=torch.bool).triu(1))
        return self.head(self.norm(x)).transpose(1, 2)


class WGAN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        norms = nn.utils.parametrizations
        self.generator = nn.Sequential(
            nn.ConvTranspose2d(6, 8, 4, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.ConvTranspose2d(8, 3, 4, 2, 1), nn.Tanh(),
        )  # fmt: skip
        self.critic = nn.Sequential(
            norms.spectral_norm(nn.Conv2d(3, 8, 4, 2, 1)), nn.LeakyReLU(0.2), norms.weight_norm(nn.Conv2d(8, 8, 3)),
            nn.GroupNorm(2, 8), nn.SiLU(), nn.Flatten(), nn.Linear(32, 1, bias=False),
        )  # fmt: skip

    def forward(self) -> Tensor:
        """Returns the critic's loss with its gradient penalty, through the generator too."""
        real, fake = noise("x", 5, 3, 8, 8), self.generator(noise("z", 5, 6, 1, 1))
        between = real + (fake - real) * noise("share", 5, 1, 1, 1).abs()
        (slope,) = torch.autograd.grad(self.critic(between).sum(), between, create_graph=True)
        return self.critic(fake).mean() - self.critic(real).mean() + 10 * (slope.flatten(1).norm(dim=1) - 1).square().mean()


class MAML(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(
            nn.Conv2d(1, 6, 3, padding=1, bias=False), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(54, 4),
        )  # fmt: skip

    def forward(self) -> Tensor:
        """Returns the loss on one batch, after two steps of descent on others."""
        weights: dict[str, Tensor] = dict(self.net.named_parameters())

        def loss(batch: int) -> Tensor:
            scores = torch.func.functional_call(self.net, weights, noise(f"x{batch}", 5, 1, 6, 6))
            return F.cross_entropy(scores, labels(f"y{batch}", 4, 5))

        for batch in range(2):
            grads = torch.autograd.grad(loss(batch), list(weights.values()), create_graph=True)
            weights = {name: w - 0.4 * g for (name, w), g in zip(weights.items(), grads, strict=True)}
        return loss(2)


def step(network: str) -> dict[str, Tensor]:
    """Returns the loss, the gradients, and the state after one step of SGD."""
    if network in ("wgan", "maml"):
        model = filled(WGAN() if network == "wgan" else MAML())
        loss = model()
    elif network == "transformer":
        model = filled(Transformer())
        loss = F.cross_entropy(model(labels("x", 11, 3, 6)), labels("y", 11, 3, 6))
    else:
        model = torchvision.models.get_model(network.removesuffix("_small"), num_classes=10)
        size = 64
        if network.endswith("_small"):
            model.conv1, model.maxpool, size = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity(), 16
        loss = F.cross_entropy(filled(model)(noise("x", 3, 3, size, size)), labels("y", 10, 3))
    loss.backward()
    grads = {f"grad.{spelled(name)}": p.grad for name, p in model.named_parameters() if p.grad is not None}
    torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=5e-4).step()
    return {"loss": loss.detach()} | grads | {f"state.{spelled(name)}": x for name, x in model.state_dict().items()}


def trajectory() -> dict[str, object]:
    """Trains the MNIST network on noisy copies of ten patterns, and then evaluates one batch."""
    model = filled(nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(3136, 128, bias=False), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, 10),
    ))  # fmt: skip
    y = labels("y", 10, 9 * 128)
    x = (noise("patterns", 10, 1, 28, 28)[y] + noise("x", len(y), 1, 28, 28)) / 2
    opt = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    losses = []
    for images, targets in zip(x.split(128)[:-1], y.split(128), strict=False):
        opt.zero_grad()
        loss = F.cross_entropy(model(images), targets)
        loss.backward()
        opt.step()
        losses.append(loss.item())
    return {"train_losses": losses, "eval_loss": F.cross_entropy(model.eval()(x[-128:]), y[-128:]).item()}


def write_all(folder: Path) -> None:
    for network in ("resnet18", "transformer", "wgan", "maml"):
        save_file({key: sketch(x.double()) for key, x in step(network).items()}, folder / f"step_{network}.safetensors")
    (folder / "trajectory.json").write_text(json.dumps(trajectory(), indent=1) + "\n")


if __name__ == "__main__":
    save_file(step(sys.argv[1]), sys.argv[2])
