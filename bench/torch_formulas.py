"""The twins of the layers in formulas.go."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Formula:
    """A layer, with the shapes of its operands that get a gradient and of those that do not."""

    forward: Callable[..., Tensor]
    operands: Callable[[Shape], tuple[list[Shape], list[Shape]]]
    cpu: Shape = (4096, 4096)
    gpu: Shape = (16384, 4096)


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return (wide * torch.rsqrt((wide * wide).mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * weight


def swiglu(x: Tensor) -> Tensor:
    gate, value = x.chunk(2, -1)
    return gate * gate.sigmoid() * value


def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def gelu_dropout(x: Tensor, bias: Tensor) -> Tensor:
    x = x + bias
    inner = (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)
    return functional.dropout(x * 0.5 * (inner.tanh() + 1), 0.1)


def excitation(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return x * (x.mean((2, 3)) * weight + bias).sigmoid()[:, :, None, None]


def focal_loss(x: Tensor, targets: Tensor) -> Tensor:
    y = targets.clamp(0, 1)
    p, entropy = x.sigmoid(), functional.softplus(x) - x * y
    right = p * y + (1 - p) * (1 - y)
    loss: Tensor = (0.75 - 0.5 * y) * (entropy * (1 - right) ** 2)
    return loss.mean()


def lstm_gates(gates: Tensor, cell: Tensor) -> Tensor:
    enter, forget, candidate, leave = gates.chunk(4, -1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
    return torch.cat([leave.sigmoid() * cell.tanh(), cell], -1)


def attention_weights(x: Tensor, bias: Tensor) -> Tensor:
    return (x * 0.125 + bias).softmax(-1)


FORMULAS = {
    "rmsnorm": Formula(rms_norm, lambda s: ([s, s[1:2]], [])),
    "swiglu": Formula(swiglu, lambda s: ([(s[0], 2 * s[1])], [])),
    "rotary": Formula(rotary, lambda s: ([s], [s[2:], s[2:]]), (2, 32, 2048, 128), (8, 32, 2048, 128)),
    "gelu": Formula(gelu_dropout, lambda s: ([s, s[1:2]], [])),
    "excite": Formula(excitation, lambda s: ([s, s[1:2], s[1:2]], []), (64, 256, 32, 32), (256, 256, 32, 32)),
    "focal": Formula(focal_loss, lambda s: ([s], [s])),
    "gates": Formula(lstm_gates, lambda s: ([s, (s[0], s[1] // 4)], [])),
    "scores": Formula(attention_weights, lambda s: ([s, s[1:2]], []), (16384, 1024), (65536, 1024)),
}
