"""The twins of the operations in sweep.go."""

from collections.abc import Callable
from functools import partial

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
    "nll": lambda x: F.nll_loss(x, cycle(x, 1000, len(x))),
    "gelutanh": lambda x: F.gelu(x, approximate="tanh"),
    "hardsigmoid": F.hardsigmoid,
    "cosh": torch.cosh,
    "square": torch.square,
    "leaky": lambda x: F.leaky_relu(x, 0.1),
    "sqrt": lambda x: positive(x).sqrt(),
    "log1p": lambda x: positive(x).log1p(),
    "asin": lambda x: x.clamp(-0.9, 0.9).asin(),
    "nantonum": lambda x: x.nan_to_num(0, 9, -9),
    "glu": F.glu,
    "rmsnorm": lambda x: F.rms_norm(x, [x.shape[1]], eps=1e-5),
    "normalize": F.normalize,
    "std": lambda x: x.std(0),
    "prod": lambda x: (x * 0.01 + 1).prod(1),
    "cumprod": lambda x: (x * 0.01 + 1).cumprod(1),
    "columnsums": lambda x: x.cumsum(0),
    "median": lambda x: x.median(1).values,
    "quantile": lambda x: x.quantile(0.3, 1),
    "maskedfill": lambda x: x.masked_fill(x < 0, 1),
    "masked": lambda x: x[x < 0],
    "columns": lambda x: x.index_select(1, cycle(x, 1000, 512)),
    "pairs": lambda x: x[cycle(x, 1000, 1 << 16), cycle(x, 999, 1 << 16)],
    "repeat": lambda x: x.repeat(1, 2),
    "interleave": lambda x: x.repeat_interleave(2, 1),
    "everyother": lambda x: x[:, ::2].contiguous(),
    "halve": Tensor.bfloat16,
    "smallmaps": lambda x: F.group_norm(x.view(-1, 256, 4, 4), 32),
    "fewclasses": lambda x: F.cross_entropy(x.view(-1, 4), cycle(x, 4, x.numel() // 4)),
    "middlesoftmax": lambda x: x.view(-1, 256, 4).softmax(1),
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
    "l1": F.l1_loss,
    "kl": lambda a, b: F.kl_div(a, positive(b), reduction="sum") / a.numel(),
    "softentropy": F.cross_entropy,
    "remainder": lambda a, b: a.remainder(positive(b)),
    "stack": lambda a, b: torch.stack([a, b], 2),
    "indexadd": lambda a, b: a.index_add(0, cycle(a, 1000, len(b)), b),
    "scatteradd": lambda a, b: a.scatter_add(1, cycle(a, 1000, b.shape[1]).expand(b.shape), b),
    "batched": lambda a, b: a.view(-1, 16, 16) @ b.view(-1, 16, 16),
    "einsum": lambda a, b: torch.einsum("bihd,bjhd->bhij", a.view(16, 128, 8, 64), b.view(16, 128, 8, 64)),
    "cdist": lambda a, b: torch.cdist(a.view(64, 128, 128), b.view(64, 128, 128)),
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
    "instancenorm": F.instance_norm,
    "overlapping": lambda x: F.max_pool2d(x, 3, 1, 1),
    "adaptive": lambda x: F.adaptive_avg_pool2d(x, 6),
    "bicubic": lambda x: F.interpolate(x, 80, mode="bicubic"),
    "antialiased": lambda x: F.interpolate(x, 24, mode="bilinear", antialias=True),
    "unfold": lambda x: F.unfold(x, 3, stride=2),
}
OF_TWO: dict[str, tuple[Callable[[Tensor, Tensor], Tensor], Shape, Shape]] = {
    "conv": (partial(F.conv2d, padding=1), IMAGES, (64, 64, 3, 3)),
    "grouped": (partial(F.conv2d, padding=1, groups=16), IMAGES, (64, 4, 3, 3)),
    "depthwise": (partial(F.conv2d, padding=1, groups=64), IMAGES, (64, 1, 3, 3)),
    "multiplied": (partial(F.conv2d, padding=1, groups=64), IMAGES, (128, 1, 3, 3)),
    "dilated": (partial(F.conv2d, padding=1, dilation=2), IMAGES, (64, 64, 3, 3)),
    "conv1d": (partial(F.conv1d, padding=1), (8, 128, 1024), (128, 128, 5)),
    "conv3d": (partial(F.conv3d, padding=1), (2, 16, 24, 24, 24), (32, 16, 3, 3, 3)),
    "transposed": (partial(F.conv_transpose2d, stride=2, padding=1), IMAGES, (64, 32, 4, 4)),
    "prelu": (F.prelu, IMAGES, (64,)),
    "scaled": (torch.mul, IMAGES, (64, 1, 1)),
    "ragged": (torch.matmul, (8192, 58), (58, 58)),
    "poses": (torch.matmul, (16384, 4, 4), (16384, 4, 4)),
    "matvec": (torch.matmul, (2048, 2048), (2048,)),
    "gridsample": (lambda x, grid: F.grid_sample(x, grid.view(8, 56, 56, 2), align_corners=False), IMAGES, (8, 56 * 56 * 2)),
}


def operation(f: Callable[..., Tensor], shape: Shape, *others: Shape) -> Formula:
    return Formula(f, lambda first: ([first, *others], []), shape, shape)


OPERATIONS = {
    **{name: operation(f, MATRIX) for name, f in OF_MATRIX.items()},
    **{name: operation(f, MATRIX, MATRIX) for name, f in OF_MATRICES.items()},
    **{name: operation(f, IMAGES) for name, f in OF_IMAGES.items()},
    **{name: operation(*parts) for name, parts in OF_TWO.items()},
}
SWEEP = {f"op.{name}": OPERATIONS[name] for name in sorted(OPERATIONS)}
