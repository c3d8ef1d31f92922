"""The twins of the operations in sweep.go."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F
from torch_formulas import Formula, Shape

MATRIX, IMAGES = (1024, 1024), (8, 64, 56, 56)


def positive(x: Tensor) -> Tensor:
    return x.abs() + 0.5


def cycle(like: Tensor, n: int, length: int) -> Tensor:
    return torch.arange(n, device=like.device).repeat(length // n + 1)[:length]


PLAIN = ("abs", "exp", "expm1", "sin", "cos", "tan", "atan", "tanh", "sinh", "asinh", "erf", "floor", "round", "sigmoid")
ACTIVATIONS = ("relu", "gelu", "silu", "softplus", "hardswish", "mish", "logsigmoid", "elu")
OF_MATRIX: dict[str, Callable[[Tensor], Tensor]] = {
    **{name: getattr(torch, name) for name in PLAIN},
    **{name: getattr(F, name) for name in ACTIVATIONS},
    "clamp": lambda x: x.clamp(-1, 1),
    "log": lambda x: positive(x).log(),
    "rsqrt": lambda x: positive(x).rsqrt(),
    "cube": lambda x: x.pow(3),
    "power": lambda x: positive(x).pow(1.7),
    "sum": lambda x: x.sum(1),
    "mean": lambda x: x.mean(0),
    "max": lambda x: x.amax(1),
    "var": lambda x: x.var(1),
    "norm": lambda x: torch.linalg.vector_norm(x, dim=1),
    "logsumexp": lambda x: x.logsumexp(1),
    "cumsum": lambda x: x.cumsum(1),
    "softmax": lambda x: x.softmax(1),
    "logsoftmax": lambda x: x.log_softmax(1),
    "layernorm": lambda x: F.layer_norm(x, x.shape[1:]),
    "topk": lambda x: x.topk(10, 1).values,
    "sort": lambda x: x.sort(1).values,
    "transpose": lambda x: x.t().contiguous(),
    "flip": lambda x: x.flip(1),
    "roll": lambda x: x.roll(3, 1),
    "tril": torch.tril,
    "embedding": lambda x: F.embedding(cycle(x, 1000, 2048), x),
    "gather": lambda x: x.gather(1, cycle(x, 1000, 512).expand(len(x), 512)),
    "crossentropy": lambda x: F.cross_entropy(x, cycle(x, 1000, len(x))),
}
OF_MATRICES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    **{name: getattr(torch, name) for name in ("add", "mul", "maximum", "atan2", "matmul")},
    "div": lambda a, b: a / positive(b),
    "pow": lambda a, b: positive(a).pow(b),
    "where": lambda a, b: torch.where(a < b, a, b),
    "concat": lambda a, b: torch.cat([a, b], 1),
    "mse": F.mse_loss,
    "huber": F.huber_loss,
    "bce": F.binary_cross_entropy_with_logits,
}
OF_IMAGES: dict[str, Callable[[Tensor], Tensor]] = {
    "channelsoftmax": lambda x: x.softmax(1),
    "pixelentropy": lambda x: F.cross_entropy(x, cycle(x, 64, x.numel() // 64).reshape(-1, 56, 56)),
    "groupnorm": lambda x: F.group_norm(x, 8),
    "maxpool": lambda x: F.max_pool2d(x, 2),
    "avgpool": lambda x: F.avg_pool2d(x, 2),
    "nearest": lambda x: F.interpolate(x, 112),
    "bilinear": lambda x: F.interpolate(x, 112, mode="bilinear"),
    "pad": lambda x: F.pad(x, (1, 1, 1, 1)),
    "reflect": lambda x: F.pad(x, (1, 1, 1, 1), "reflect"),
    "shuffle": lambda x: F.pixel_shuffle(x, 2),
}


def operation(f: Callable[..., Tensor], shape: Shape, *others: Shape) -> Formula:
    return Formula(f, lambda first: ([first, *others], []), shape, shape)


def convolution(groups: int) -> Formula:
    return operation(lambda x, w: F.conv2d(x, w, padding=1, groups=groups), IMAGES, (64, 64 // groups, 3, 3))


OPERATIONS = {
    **{name: operation(f, MATRIX) for name, f in OF_MATRIX.items()},
    **{name: operation(f, MATRIX, MATRIX) for name, f in OF_MATRICES.items()},
    **{name: operation(f, IMAGES) for name, f in OF_IMAGES.items()},
    **{name: convolution(groups) for name, groups in (("conv", 1), ("grouped", 16), ("depthwise", 64))},
}
SWEEP = {f"op.{name}": OPERATIONS[name] for name in sorted(OPERATIONS)}
