"""The twins of the networks in networks.go."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Network:
    """A model, its input's shapes, and whether a label is for a sample, a pixel, a token or none."""

    make: Callable[[], nn.Module]
    cpu: Shape
    gpu: Shape
    classes: int = 1000
    labels: str = "sample"


class Func(nn.Module):
    """A layer that calls a function with its input and its parts."""

    def __init__(self, f: Callable[..., Tensor], *parts: nn.Module) -> None:
        super().__init__()
        self.f, self.parts = f, nn.ModuleList(parts)

    def forward(self, x: Tensor) -> Tensor:
        return self.f(x, *self.parts)


class Positions(nn.Module):
    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(length, width))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.table


def published(name: str, **settings: float) -> Callable[[], nn.Module]:
    def make() -> nn.Module:
        # Imported here so that the start workload does not pay for it.
        import torchvision  # type: ignore[import-untyped, unused-ignore]

        net: nn.Module = torchvision.models.get_model(name, **settings)
        return net

    return make


def unet() -> nn.Module:
    def double(inputs: int, outputs: int) -> nn.Module:
        layers: list[nn.Module] = []
        for width in inputs, outputs:
            layers += [nn.Conv2d(width, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)]
        return nn.Sequential(*layers)

    inner: nn.Module = nn.Identity()
    for c in 256, 128, 64, 32:
        down = nn.Sequential(nn.MaxPool2d(2), double(c, 2 * c), inner, nn.Upsample(scale_factor=2, mode="bilinear"))
        inner = Func(lambda x, below, merge: merge(torch.cat([x, below(x)], 1)), down, double(3 * c, c))
    return nn.Sequential(double(3, 32), inner, nn.Conv2d(32, 21, 1))


def blocks(count: int, width: int, causal: bool) -> nn.Module:
    def attend(qkv: Tensor) -> Tensor:
        q, k, v = (torch.unflatten(part, 2, (-1, 64)).transpose(1, 2) for part in qkv.chunk(3, 2))
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(1, 2).flatten(2)

    def residual(middle: nn.Module, before: int, after: int) -> nn.Module:
        body = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, before), middle, nn.Linear(after, width))
        return Func(lambda x, body: x + body(x), body)

    layers = []
    for _ in range(count):
        layers += [residual(Func(attend), 3 * width, width), residual(nn.GELU(), 4 * width, 4 * width)]
    return nn.Sequential(*layers, nn.LayerNorm(width))


def vit() -> nn.Module:
    patches = nn.Conv2d(3, 384, 16, 16), Func(lambda x: x.flatten(2).transpose(1, 2)), Positions(196, 384)
    return nn.Sequential(*patches, blocks(12, 384, False), Func(lambda x: x.mean(1)), nn.Linear(384, 1000))


def gpt(layers: int, length: int, vocabulary: int) -> nn.Module:
    width = 64 * layers
    body = Positions(length, width), blocks(layers, width, True), nn.Flatten(0, 1)
    return nn.Sequential(nn.Embedding(vocabulary, width), *body, nn.Linear(width, vocabulary, bias=False))


def lstm() -> nn.Module:
    layers = Func(lambda x, recurrent: recurrent(x)[0], nn.LSTM(256, 512, 2, batch_first=True))
    return nn.Sequential(nn.Embedding(1024, 256), layers, nn.Flatten(0, 1), nn.Linear(512, 1024))


def mlp() -> nn.Module:
    layers: list[nn.Module] = []
    for width in 64, 256:
        layers += [nn.Linear(width, 256), nn.BatchNorm1d(256), nn.ReLU(True)]
    return nn.Sequential(*layers, nn.Linear(256, 2))


def networks(gpu: bool) -> dict[str, Network]:
    layers, length, vocabulary = (12, 1024, 50304) if gpu else (4, 256, 4096)
    image = (3, 224, 224)
    efficientnet = published("efficientnet_b0", dropout=0, stochastic_depth_prob=0)
    return {
        "mobilenet": Network(published("mobilenet_v2", dropout=0), (8, *image), (256, *image)),
        "efficientnet": Network(efficientnet, (8, *image), (256, *image)),
        "densenet": Network(published("densenet121"), (4, *image), (128, *image)),
        "unet": Network(unet, (2, 3, 256, 256), (32, 3, 256, 256), 21, "pixel"),
        "convnext": Network(published("convnext_tiny", stochastic_depth_prob=0), (4, *image), (128, *image)),
        "vit": Network(vit, (4, *image), (256, *image)),
        "gpt": Network(lambda: gpt(layers, length, vocabulary), (8, length), (16, length), vocabulary, "token"),
        "lstm": Network(lstm, (16, 128), (64, 128), 1024, "token"),
        "mlp": Network(mlp, (256, 64), (1024, 64), 2),
    }
