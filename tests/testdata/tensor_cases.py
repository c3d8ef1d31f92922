"""The cases of the tensor operations."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from case import case, grid, joined, refused, tensor
from torch import Tensor

X = {"x": (2, 3, 4)}
IMAGE = {"x": (2, 3, 4, 5)}
INF, NAN = math.inf, math.nan


def positive(*shape: int) -> Any:
    return lambda: grid(*shape).abs()


def creation() -> None:
    f64 = torch.float64
    case("full", lambda size, value: torch.full(size, value, dtype=f64), {}, size=[2, 3], value=-1.5)
    case("arange", lambda **a: torch.arange(**a, dtype=f64), {}, start=2, end=-1, step=-0.375)
    case("linspace", lambda **a: torch.linspace(**a, dtype=f64), {}, start=-1, end=2, steps=7)
    case("eye", lambda n: torch.eye(n, dtype=f64), {}, n=3)
    case("one_hot", F.one_hot, {"x": tensor([[2, 0], [3, 3]])}, num_classes=5)
    refused("one_hot-range", "label 5 of 5", F.one_hot, {"x": tensor([5])}, num_classes=5)
    for dtype in ("int64", "uint8", "bool"):
        x = tensor([0, 0.75, 1.5, 200.0, -2.75 if dtype != "uint8" else 3])
        case(f"to-{dtype}", lambda x, dtype: x.to(getattr(torch, dtype)), {"x": x}, dtype=dtype)


def elementwise() -> None:
    for op in ["abs", "neg", "exp", "sin", "cos", "tanh", "sigmoid", "square", "sign", "floor", "ceil", "round"]:
        case(op, getattr(torch, op), X)
    for op in ["log", "log1p", "sqrt", "rsqrt"]:
        case(op, getattr(torch, op), {"x": positive(2, 3, 4)})
    for op in ["relu", "silu", "gelu", "softplus", "mish", "logsigmoid"]:
        case(op, getattr(F, op), X)
    for op in ["tanh", "sigmoid", "silu", "gelu", "softplus", "mish", "logsigmoid", "elu"]:
        case(f"{op}-far", getattr(F, op), {"x": tensor([-200.0, -40, 40, 200])})
    for op in ["relu6", "hardsigmoid", "hardswish"]:
        # PyTorch's slope of 1/6 is a float32 constant.
        case(op, getattr(F, op), {"x": lambda: 4 * grid(2, 3, 4)}, {"tol64": "1e-7"} if op == "hardsigmoid" else {})
    for op in ["relu", "abs", "elu"]:
        case(f"{op}-zero", getattr(F, op, torch.abs), {"x": tensor([0.0, 1, -1])}, {"kink": "0"})
    case("round-halves", torch.round, {"x": tensor([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5])}, {"kink": "steps"})
    case("gelu-tanh", F.gelu, X, approximate="tanh")
    case("leaky_relu", F.leaky_relu, X, negative_slope=0.2)
    case("elu", F.elu, X, alpha=1.5)
    case("glu", F.glu, X, dim=-1)
    case("prelu", F.prelu, X | {"weight": (3,)})
    case("clamp", torch.clamp, X, min=-0.5, max=1)
    case("clamp-edge", torch.clamp, {"x": tensor([-1.0, 0, 1])}, {"kink": "the bound"}, min=0)
    case("affine", lambda x, scale, shift: scale * x + shift, X, scale=-1.5, shift=0.25)
    for exponent in (3, 0, -1):
        case(f"pow_scalar-{exponent}", torch.pow, X, exponent=exponent)
    case("pow_scalar-fraction", torch.pow, {"x": positive(5)}, exponent=0.3)
    pair = {"x": (2, 1, 4), "other": (3, 1)}
    for op in ["add", "sub", "mul", "div", "maximum", "minimum"]:
        case(op, getattr(torch, op), pair)
    case("add-scalar", torch.add, X | {"other": ()})
    refused("add-shapes", "shapes that do not broadcast", torch.add, X | {"other": (3,)})
    case("pow", torch.pow, pair | {"x": positive(2, 1, 4)})
    case("pow-zero", torch.pow, {"x": tensor([0.0, 0, 2]), "other": tensor([0.0, 2, 0])}, {"kink": "0⁰"})
    case("mul_add", lambda a, b, c: a * b + c, pair | {"addend": (4,)})
    tied = {"x": tensor([1.0, 2, 3]), "other": tensor([2.0, 2, 2])}
    case("maximum-tie", torch.maximum, tied)
    case("minimum-tie", torch.minimum, tied)
    for op in ["eq", "ne", "lt", "le", "gt", "ge"]:
        case(op, getattr(torch, op), {"x": tensor([[1.0], [2], [NAN]]), "other": tensor([2.0, 1, NAN])})
    mask = tensor([[True], [False], [True]])
    for op in ("logical_and", "logical_or"):
        case(op, getattr(torch, op), {"x": mask, "other": tensor([False, True])})
    for op in ("logical_not", "isnan", "isfinite"):
        case(op, getattr(torch, op), {"x": tensor([0, 1, NAN, INF, -INF])})
    case("where", torch.where, {"mask": mask} | pair)
    case("masked_fill", torch.masked_fill, X | {"mask": mask}, value=-3.0)


def reductions() -> None:
    for op in ["sum", "mean", "amax", "amin", "var", "std", "logsumexp"]:
        case(f"{op}-all", getattr(torch, op), X, dim=[0, 1, 2])
        case(f"{op}-axes", getattr(torch, op), IMAGE, dim=[-1, 1])
    case("prod", torch.prod, {"x": (2, 5, 3)}, dim=-2)
    case("prod-zeros", torch.prod, {"x": tensor([[0.0, 2, 3], [0, 0, 1]])}, dim=1)
    case("prod-empty", torch.prod, {"x": (0, 2)}, dim=0)
    case("sum-bool", torch.sum, {"x": tensor([[True, True], [False, True]])}, dim=[0])
    case("sum-empty", torch.sum, {"x": (2, 0)}, dim=[1])
    case("amax-tie", torch.amax, {"x": tensor([[1.0, 3, 3], [2, 2, 2]])}, {"kink": "ties"}, dim=[1])
    refused("amax-empty", "an empty axis", torch.amax, {"x": (2, 0)}, dim=[1])
    case("var-biased", torch.var, X, dim=[1], correction=0)
    case("var-far_mean", torch.var, {"x": tensor([4096.0, 4128, 4192, 4160])}, dim=[0])
    case("std-constant", torch.std, {"x": tensor([[2.0, 2], [1, 3]])}, dim=[1])
    case("norm", torch.linalg.vector_norm, X, dim=[0, 2])
    case("norm-zero", torch.linalg.vector_norm, {"x": tensor([[0.0, 0], [3, 4]])}, dim=[1])
    case("normalize", F.normalize, X, dim=1)
    case("logsumexp-far", torch.logsumexp, {"x": tensor([[512.0, 516], [-512, -INF]])}, dim=[1])
    case("logsumexp-infinite", lambda x, dim: x.detach().logsumexp(dim), {"x": tensor([[-INF], [INF]])}, dim=[1])
    for op in ["argmax", "argmin", "cumsum", "softmax", "log_softmax"]:
        case(f"{op}-inner", getattr(torch, op), IMAGE, dim=1)
        case(f"{op}-last", getattr(torch, op), {"x": (3, 37)}, dim=-1)
    case("cumsum-bool", torch.cumsum, {"x": tensor([True, False, True, True])}, dim=0)
    case("softmax-masked", torch.softmax, {"x": tensor([[0, -INF, 1], [512, 0, -512]])}, dim=1)

    def ranked(result: Any) -> dict[str, Tensor]:
        return {"y": result.values, "indices": result.indices}

    case("topk", lambda x, **a: ranked(x.topk(**a)), IMAGE, k=2, dim=1)
    case("topk-smallest", lambda x, **a: ranked(x.topk(**a)), IMAGE, k=3, dim=-1, largest=False)
    case("sort", lambda x, dim: ranked(x.sort(dim=dim)), IMAGE, dim=2)
    case("sort-stable", lambda x, dim: ranked(x.sort(dim=dim, stable=True)), {"x": tensor([2, 1, 2, 1, 0])}, dim=0)


def shapes() -> None:
    case("reshape", torch.reshape, IMAGE, shape=[6, -1, 2])
    case("flatten", torch.flatten, IMAGE, start_dim=2)
    case("permute", torch.permute, IMAGE, dims=[2, 0, -1, 1])
    case("transpose", torch.transpose, X, dim0=0, dim1=-1)
    case("squeeze", torch.squeeze, {"x": (2, 1, 3)}, dim=1)
    case("unsqueeze", torch.unsqueeze, X, dim=-2)
    case("expand", Tensor.expand, {"x": (3, 1)}, size=[2, -1, 4])
    case("slice", torch.ops.aten.slice, IMAGE, dim=3, start=-4, end=9, step=2)
    case("select", torch.select, X, dim=1, index=-1)
    trio = {"x": (2, 3, 2, 2), "other": (2, 0, 2, 2), "third": (2, 4, 2, 2)}
    case("cat", lambda *xs, dim: torch.cat(xs, dim), trio, dim=-3)
    refused("cat-shapes", "sizes differ off the axis", lambda *xs, dim: torch.cat(xs, dim), trio, dim=0)
    case("stack", lambda *xs, dim: torch.stack(xs, dim), dict.fromkeys(trio, (2, 3)), dim=-1)
    case("split", lambda x, sizes, dim: joined(*x.split(sizes, dim)), X, sizes=[1, 0, 3], dim=2)
    refused("split-sum", "sizes that do not add up", lambda x, sizes, dim: x.split(sizes, dim), X, sizes=[1, 2], dim=2)
    case("chunk", lambda x, **a: joined(*x.chunk(**a)), IMAGE, chunks=4, dim=3)
    case("repeat", Tensor.repeat, {"x": (2, 3)}, repeats=[2, 1, 3])
    case("repeat_interleave", torch.repeat_interleave, X, repeats=2, dim=1)
    case("flip", torch.flip, IMAGE, dims=[1, -1])
    case("roll", torch.roll, IMAGE, shifts=7, dims=3)
    case("roll-back", torch.roll, X, shifts=-1, dims=1)
    case("tril", torch.tril, X, diagonal=-1)
    case("triu", torch.triu, X, diagonal=1)
    case("pad", F.pad, IMAGE, pad=[1, 2, 0, 1, 1, 0], value=0.5)
    case("pad-crop", F.pad, IMAGE, pad=[-1, 2, 1, -2])
    for mode in ("reflect", "replicate", "circular"):
        case(f"pad-{mode}", F.pad, {"x": (1, 2, 4, 5)}, pad=[2, 4, 3, 0], mode=mode)
        case(f"pad-{mode}_crop", F.pad, {"x": (1, 2, 4, 5)}, pad=[2, -1, -1, 1], mode=mode)
    refused("pad-too_wide", "a reflection as wide as the input", F.pad, X, pad=[4, 0], mode="reflect")
    case("pixel_shuffle", F.pixel_shuffle, {"x": (2, 8, 2, 3)}, upscale_factor=2)
    for name, x, size in [("up", (1, 2, 3, 4), [7, 8]), ("down", (1, 2, 7, 6), [3, 1]), ("1d", (2, 2, 14), [46]),
                          ("3d", (1, 2, 2, 3, 2), [3, 3, 5])]:  # fmt: skip
        mode = ["linear", "bilinear", "trilinear"][len(size) - 1]
        # At 14 to 46, PyTorch picks other places for float64 than for float32 and on a GPU. Spool follows those.
        case(
            f"interpolate-{name}_nearest", lambda x, size: F.interpolate(x.float(), size).double(), {"x": x}, size=size
        )
        case(f"interpolate-{name}_linear", F.interpolate, {"x": x}, size=size, mode=mode)
        case(f"interpolate-{name}_aligned", F.interpolate, {"x": x}, size=size, mode=mode, align_corners=True)


def indexing() -> None:
    index = {"index": tensor([[[2, 0, 2]], [[1, 1, 0]]]).repeat(1, 4, 1)}
    case("gather", lambda x, i, dim: x.gather(dim, i), X | index, dim=1)
    case("scatter_add", lambda x, i, s, dim: x.scatter_add(dim, i, s), X | index | {"src": (2, 4, 3)}, dim=1)

    unique = {"index": tensor([[[2, 0], [1, 2]]]), "src": (1, 2, 2)}
    case("scatter", lambda x, i, s, dim: x.scatter(dim, i, s), X | unique, dim=1)

    def select(x: Tensor, index: Tensor, dim: int) -> Tensor:
        return x.index_select(dim, index)

    for dim in (0, 1, -1):
        case(f"index_select-{dim}", select, IMAGE | {"index": tensor([1, 0, 1, 1])}, dim=dim)
    case("index_select-none", select, X | {"index": torch.zeros(0, dtype=torch.int64)}, dim=1)
    refused("index_select-range", "index 3 of 3", select, X | {"index": tensor([0, 3])}, dim=1)


def products() -> None:
    for name, a, b in [("matrices", (3, 4), (4, 5)), ("batched", (2, 1, 3, 4), (3, 4, 2)), ("shared", (2, 3, 4), (4, 5)),
                       ("dot", (4,), (4,)), ("row", (4,), (2, 4, 3)), ("column", (2, 3, 4), (4,)),
                       ("empty", (2, 0), (0, 3))]:  # fmt: skip
        case(f"matmul-{name}", torch.matmul, {"x": a, "other": b})
    refused("matmul-inner", "inner sizes differ", torch.matmul, {"x": (3, 4), "other": (3, 4)})

    equations: dict[str, tuple[str, list[tuple[int, ...]]]] = {
        "attention": ("bqhd,bkhd->bhqk", [(2, 3, 2, 4), (2, 5, 2, 4)]),
        "three": ("bi,oij,bj->bo", [(2, 3), (4, 3, 5), (2, 5)]),
        "further_axes": ("...ij,j...k", [(2, 1, 3, 4), (4, 5, 2)]),
        "broadcast": ("ijx,ijy->j", [(1, 3, 2), (4, 1, 2)]),
        "outer": ("j, A", [(3,), (2,)]),
        "diagonal": ("iji->ji", [(3, 2, 3)]),
        "trace": ("ii", [(3, 3)]),
    }
    for name, (equation, operands) in equations.items():
        inputs = dict(zip(("x", "other", "third"), operands, strict=False))
        case(f"einsum-{name}", lambda *xs, equation: torch.einsum(equation, *xs), inputs, equation=equation)

    attend = F.scaled_dot_product_attention
    qkv = {"x": (2, 2, 3, 4), "key": (2, 2, 5, 4), "value": (2, 2, 5, 3)}
    allowed = tensor([[True, False, True, True, False], [False] * 5, [True] * 5])
    case("attention", attend, qkv)
    case("attention-causal", attend, qkv, is_causal=True, scale=0.25)
    case("attention-blind_row", attend, qkv | {"attn_mask": allowed})
    case("attention-bias", attend, qkv | {"attn_mask": (2, 1, 3, 5)})
    case("attention-infinite_bias", attend, qkv | {"attn_mask": lambda: grid(3, 5).masked_fill(~allowed, -INF)})
    case("attention-grouped", lambda q, k, v: attend(q, k, v, enable_gqa=True), qkv | {"x": (2, 6, 3, 4)})

    def cached(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, is_causal: bool, offset: int) -> torch.Tensor:
        return attend(q, k, v, torch.ones(3, 5, dtype=torch.bool).tril(offset) if is_causal else None)

    case("attention-cached", cached, qkv, is_causal=True, offset=2)


def write_all() -> None:
    for group in (creation, elementwise, reductions, shapes, indexing, products):
        group()
