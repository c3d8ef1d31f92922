"""The cases of the composed operations: indexing, resampling, order statistics, rarer losses and boxes."""

from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from case import case, grid, refused, tensor
from torch import Tensor

X = {"x": (2, 3, 4)}
IMAGE = {"x": (2, 2, 4, 5)}
INF, NAN = float("inf"), float("nan")
STEPS = {"kink": "steps"}


def functions() -> None:
    for op in ["erf", "expm1", "tan", "atan", "sinh", "cosh", "asinh", "trunc"]:
        case(op, getattr(torch, op), X)
    for op in ["asin", "acos", "atanh"]:
        case(op, getattr(torch, op), {"x": lambda: grid(2, 3, 4) / 2})
    case("acosh", torch.acosh, {"x": lambda: 1 + grid(2, 3, 4).abs() * 4})
    case("atan2", torch.atan2, X | {"other": (3, 1)})
    case("nan_to_num", torch.nan_to_num, {"x": tensor([NAN, INF, -INF, 1.5])}, STEPS, nan=1, posinf=2, neginf=-3)
    integers = {"x": tensor([7, -7, 7, -7, 6, 2**53 + 1]), "other": tensor([2, 2, -2, -2, -3, 2])}
    divisions: dict[str, Any] = {
        "fmod": torch.fmod,
        "remainder": torch.remainder,
        "floor_divide": lambda a, b: torch.div(a, b, rounding_mode="floor"),
        "trunc_divide": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    }
    for op, f in divisions.items():
        case(op, f, X | {"other": tensor([0.75, -0.5, 0.25, -1.25])})
        case(f"{op}-integers", f, integers)


def indexing() -> None:
    rows, columns = tensor([[1], [-2]]), tensor([3, 0, -1])
    mask = tensor([[True, False, True], [False, False, True]])
    case("index", lambda x, i0, i1: x[i0, i1], X | {"i0": rows, "i1": tensor([2, 0, 2])})
    case("index-apart", lambda x, i0, i2: x[i0, :, i2], X | {"i0": rows, "i2": columns})
    case("index-last", lambda x, i2: x[:, :, i2], X | {"i2": columns})
    case("index-mask", lambda x, i0: x[i0], X | {"i0": mask}, {"follows_data": "true"})
    refused("index-range", "column 3 of 3", lambda x, i0, i1: x[i0, i1], X | {"i0": tensor([0]), "i1": tensor([3])})

    def put(x: Tensor, values: Tensor, i0: Tensor, i2: Tensor | None = None, accumulate: bool = False) -> Tensor:
        if i2 is None:
            return x.index_put((i0,), values, accumulate)
        return x.transpose(1, 2).index_put((i0, i2), values, accumulate).transpose(1, 2)

    case("index_put", put, X | {"values": (2, 1, 3), "i0": rows, "i2": tensor([3, 0])})
    case("index_put-mask", put, X | {"values": (4,), "i0": mask}, {"follows_data": "true"})
    case("index_put-add", put, X | {"values": (3, 3), "i0": rows, "i2": columns}, accumulate=True)
    added = X | {"index": tensor([2, 0, 2, 1]), "src": (2, 4, 4)}
    case("index_add", lambda x, index, src, dim: x.index_add(dim, index, src), added, dim=1)
    case("diagonal", torch.diagonal, X, offset=-1, dim1=2, dim2=1)
    case("diag_embed", torch.diag_embed, {"x": (2, 3)}, offset=-2)


def searching() -> None:
    def named(f: Any) -> Any:
        def call(x: Tensor, dim: int) -> dict[str, Tensor]:
            results = f(x.detach(), dim=dim, return_inverse=True, return_counts=True)
            return dict(zip(("y", "inverse", "counts"), results, strict=True))

        return call

    case("nonzero", torch.nonzero, {"x": lambda: grid(3, 4, 5) > 0.5})
    case("nonzero-none", torch.nonzero, {"x": tensor([[0, 0]])})
    case("unique", named(torch.unique), {"x": tensor([1.5, -2, 1.5, 0, 7, -2, 1.5])}, dim=0)
    case("unique-columns", named(torch.unique), {"x": lambda: torch.randint(2, (3, 12))}, dim=1)
    case("unique_consecutive", named(torch.unique_consecutive), {"x": tensor([1, 1, 2, 3, 3, 3, 1])}, dim=0)
    case("bincount", torch.bincount, {"x": tensor([3, 0, 3, 1])}, minlength=6)
    weighted = {"x": tensor([3, 0, 3, 1]), "weights": (4,)}
    case("bincount-weights", lambda x, weights: torch.bincount(x, weights.detach()), weighted)
    refused("bincount-negative", "bin -1", torch.bincount, {"x": tensor([-1])})
    ladder = {"x": tensor([[1.0, 3, 3, 7, 9], [2, 4, 6, 8, 8]]), "other": tensor([[3.0, 0, 10], [8, NAN, 5]])}
    case("searchsorted", torch.searchsorted, ladder)
    case("searchsorted-right", torch.searchsorted, ladder, right=True)


def statistics() -> None:
    def median(x: Tensor, dim: int) -> dict[str, Tensor]:
        return dict(zip(("y", "indices"), x.median(dim), strict=True))

    case("median", median, X, dim=-1)
    case("median-nan", median, {"x": tensor([[1, NAN, 3], [5, 2, 4]])}, STEPS, dim=1)
    case("quantile", torch.quantile, X, q=0.3, dim=1)
    case("cumprod", torch.cumprod, {"x": (2, 7)}, dim=1)
    case("cumprod-zeros", torch.cumprod, {"x": tensor([[2.0, 0, 3, 4], [2, 0, 3, 0]])}, dim=1)
    for p in (1, 1.5, -2):
        case(f"vector_norm-{p}", torch.linalg.vector_norm, X, ord=p, dim=[0, 2])
    case("cdist", torch.cdist, {"x": (2, 3, 4), "other": (5, 4)}, p=3)
    case("cdist-product", torch.cdist, {"x": (26, 4), "other": (2, 4)}, p=2)


def resampling() -> None:
    for mode in ("nearest", "nearest-exact", "bilinear", "bicubic"):
        case(f"resize_by-{mode}", F.interpolate, IMAGE, scale_factor=[1.7, 0.7], mode=mode)
    case("resize-aligned", F.interpolate, IMAGE, size=[7, 3], mode="bicubic", align_corners=True)
    for mode in ("bilinear", "bicubic"):
        case(f"resize-smooth_{mode}", F.interpolate, {"x": (1, 2, 4, 13)}, size=[6, 4], mode=mode, antialias=True)
        case(f"resize_by-smooth_{mode}", F.interpolate, IMAGE, scale_factor=[0.6, 0.5], mode=mode, antialias=True)
    points = {"grid": (2, 3, 4, 2)}
    for i, mode in enumerate(("bilinear", "nearest", "bicubic")):
        for j, padding in enumerate(("zeros", "border", "reflection")):
            how = {"mode": mode, "padding_mode": padding, "align_corners": (i + j) % 2 == 1}
            case(f"grid_sample-{mode}_{padding}", F.grid_sample, IMAGE | points, **how)
    case("grid_sample-volume", F.grid_sample, {"x": (1, 2, 3, 4, 2), "grid": (1, 2, 3, 4, 3)}, align_corners=False)
    case("affine_grid", F.affine_grid, {"x": (2, 2, 3)}, size=[2, 1, 3, 4], align_corners=False)
    case("affine_grid-volume", F.affine_grid, {"x": (2, 3, 4)}, size=[2, 1, 2, 3, 4], align_corners=True)
    patches = {"kernel_size": [2, 3], "dilation": [2, 1], "padding": [1, 0], "stride": [1, 2]}
    case("unfold", F.unfold, IMAGE, **patches)
    case("fold", F.fold, {"x": (2, 12, 8)}, output_size=[4, 5], **patches)
    case("windows", lambda x, dim, size, step: x.unfold(dim, size, step), {"x": (2, 8, 3)}, dim=1, size=3, step=2)


def losses() -> None:
    def ctc(x: Tensor, *rest: Any, **settings: Any) -> Tensor:
        return F.ctc_loss(x.log_softmax(2).transpose(0, 1), *rest, **settings)

    speech = {"x": (4, 6, 4), "target": tensor([[1, 1, 2], [2, 1, 0], [0, 0, 0], [1, 2, 1]])}
    lengths = {"lengths": tensor([6, 4, 3, 3]), "target_lengths": tensor([3, 2, 0, 3])}
    case("ctc_loss", ctc, speech | lengths)
    short = speech | lengths | {"lengths": tensor([3, 4, 0, 6])}
    case("ctc_loss-impossible", ctc, short, blank=3, zero_infinity=True, reduction="none")
    refused("ctc_loss-length", "7 steps of 6", ctc, speech | lengths | {"lengths": tensor([7, 4, 3, 3])})
    signs = {"target": tensor([1, -1, -1, 1, -1])}
    case("margin_ranking_loss", F.margin_ranking_loss, {"x": (5,), "other": (5,)} | signs, margin=0.3)
    case("cosine_embedding_loss", F.cosine_embedding_loss, {"x": (5, 3), "other": (5, 3)} | signs, margin=-0.2)
    case("multi_margin_loss", F.multi_margin_loss, {"x": (3, 4), "target": tensor([2, 0, 3])}, margin=0.7)
    triplet = {"x": (6, 3), "positive": (6, 3), "negative": (6, 3)}
    case("triplet_margin_loss", F.triplet_margin_loss, triplet, margin=0.7, reduction="none")


def boxes() -> None:
    def scattered() -> Tensor:
        corners = torch.randint(40, (300, 2))
        return torch.cat([corners, corners + torch.randint(1, 20, (300, 2))], 1).double()

    ranks = {"scores": lambda: torch.randperm(300)}
    case("nms", lambda x, s, **a: torchvision.ops.nms(x, s.double(), **a), {"x": scattered} | ranks, iou_threshold=0.31)
    regions = tensor([[1, 0.5, 1, 8.5, 6], [0, -4.25, 2.5, 3, 11], [1, 3, 3, 3.25, 3]])

    def align(x: Tensor, regions: Tensor, **settings: Any) -> Any:
        return torchvision.ops.roi_align(x, regions.detach(), **settings)

    inputs = IMAGE | {"boxes": regions}
    case("roi_align", align, inputs, output_size=[2, 3], spatial_scale=0.5, sampling_ratio=2)
    case("roi_align-adaptive", align, inputs, {"follows_data": "true"}, output_size=[3, 2], aligned=True)


def write_all() -> None:
    for group in (functions, indexing, searching, statistics, resampling, losses, boxes):
        group()
