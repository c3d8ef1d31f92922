"""The cases of the layers."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from case import case, grid, joined, layer, refused, tensor
from torch import Tensor, nn

SEQUENCE, IMAGE, VOLUME = {"x": (2, 4, 7)}, {"x": (2, 4, 5, 6)}, {"x": (1, 4, 3, 4, 5)}
BY_RANK: dict[str, dict[str, Any]] = {"1d": SEQUENCE, "2d": IMAGE, "3d": VOLUME}


def convolutions() -> None:
    # These are few, since on a GPU each costs three plans for every type.
    sizes = {"in_channels": 4, "out_channels": 2}
    layer("Conv1d", SEQUENCE, **sizes, kernel_size=4, dilation=3, padding="same")
    layer("Conv2d-same_even", IMAGE, **sizes, kernel_size=[2, 3], padding="same", bias=False)
    layer("Conv2d-reflect", IMAGE, **sizes, kernel_size=3, stride=2, padding=[1, 2], groups=2, padding_mode="reflect")
    layer("Conv3d", VOLUME, **sizes, kernel_size=2, stride=[1, 2, 2], padding=[0, 1, 0])
    layer("ConvTranspose1d", SEQUENCE, **sizes, kernel_size=3, stride=2, dilation=2, groups=2)
    layer("ConvTranspose2d", IMAGE, **sizes, kernel_size=3, stride=2, padding=1, output_padding=[1, 0])
    layer("ConvTranspose3d", VOLUME, **sizes, kernel_size=2, bias=False)
    case("conv", F.conv2d, IMAGE | {"weight": (4, 1, 3, 2), "bias": (4,)}, stride=[2, 1], dilation=[1, 2], groups=4)
    refused("conv-channels", "4 channels into a weight for 3", F.conv2d, IMAGE | {"weight": (2, 3, 1, 1)})


def pooling() -> None:
    for rank, x in BY_RANK.items():
        layer(f"MaxPool{rank}", x, kernel_size=2)
        layer(f"AvgPool{rank}", x, kernel_size=3, stride=2, padding=1, ceil_mode=True)
        for kind in ("Max", "Avg"):
            layer(f"Adaptive{kind}Pool{rank}", x, output_size=[3, 4, 2][: int(rank[0])])
    layer("MaxPool2d-dilated", IMAGE, kernel_size=[2, 3], stride=[1, 2], padding=1, dilation=2, ceil_mode=True)
    layer("AvgPool2d-uncounted", IMAGE, kernel_size=[3, 2], padding=1, count_include_pad=False)
    layer("AdaptiveAvgPool2d-larger", {"x": (1, 2, 2, 3)}, output_size=[3, 7])
    case("global_avg_pool", lambda x: x.mean((2, 3)), IMAGE)
    case("global_max_pool", lambda x: x.amax((2, 3, 4)), VOLUME)
    layer("Upsample-nearest", SEQUENCE, scale_factor=3)
    layer("Upsample-bilinear", {"x": (2, 2, 3, 2)}, scale_factor=2, mode="bilinear")


def batch_norm(x: Tensor, *rest: Tensor, activation: str = "none", **attrs: Any) -> dict[str, Tensor]:
    weight, bias, mean, var = rest[:4]
    mean, var = mean.clone(), var.clone()
    y = F.batch_norm(x, mean, var, weight, bias, **attrs) + sum(rest[4:])
    return {"y": y.relu() if activation == "relu" else y, "running_mean": mean, "running_var": var}


def norms() -> None:
    state = {"weight": (4,), "bias": (4,), "running_mean": (4,), "running_var": lambda: grid(4).abs()}
    for mode, training in (("train", True), ("eval", False)):
        case(f"batch_norm-{mode}", batch_norm, SEQUENCE | state, training=training, momentum=0.3, eps=0.01)
        inputs = IMAGE | state | {"residual": IMAGE["x"]}
        case(f"batch_norm-{mode}_add_relu", batch_norm, inputs, training=training, activation="relu")
    layer("LayerNorm", SEQUENCE, normalized_shape=7)
    layer("LayerNorm-two_axes", IMAGE, normalized_shape=[5, 6], eps=0.1, bias=False)
    layer("LayerNorm-vector", {"x": (9,)}, normalized_shape=9, elementwise_affine=False)
    layer("LayerNorm-one_feature", {"x": (3, 1)}, normalized_shape=1)
    layer("LayerNorm-empty", {"x": (0, 3)}, normalized_shape=3)
    layer("RMSNorm", SEQUENCE, normalized_shape=7)
    layer("RMSNorm-two_axes", IMAGE, normalized_shape=[5, 6], eps=0.1, elementwise_affine=False)
    layer("GroupNorm", IMAGE, num_groups=2, num_channels=4)
    layer("GroupNorm-rank2", {"x": (3, 6)}, num_groups=2, num_channels=6, affine=False, eps=0.1)
    layer("InstanceNorm1d", SEQUENCE, num_features=4)
    layer("InstanceNorm2d", IMAGE, num_features=4, affine=True, eps=0.1)


def simple() -> None:
    for name in ("Tanh", "Sigmoid", "SiLU", "GELU", "ReLU", "ReLU6", "Identity", "Flatten", "PReLU"):
        layer(name, {"x": (2, 3, 2)})
    layer("LeakyReLU", SEQUENCE, negative_slope=0.2)
    layer("Softmax", SEQUENCE, dim=1)
    layer("LogSoftmax", SEQUENCE, dim=-1)
    layer("Unflatten", {"x": (2, 6)}, dim=1, unflattened_size=[-1, 2])
    layer("Linear", SEQUENCE, in_features=7, out_features=3)
    layer("Linear-vector", {"x": (7,)}, in_features=7, out_features=3, bias=False)
    indices = {"x": tensor([[4, 0, 4], [1, 4, 1]])}
    layer("Embedding", indices, num_embeddings=5, embedding_dim=3)
    no_grad = {"kink": "the padding row is used, but gets no gradient"}
    layer("Embedding-padding", indices, None, no_grad, num_embeddings=5, embedding_dim=3, padding_idx=-1)
    refused("Embedding-range", "index 4 of 4", lambda x, w, **_: F.embedding(x, w), indices | {"weight": (4, 3)},
            num_embeddings=4, embedding_dim=3)  # fmt: skip


def attention() -> None:
    def attend(m: nn.Module, x: Tensor, key: Any = None, value: Any = None, **masks: Tensor) -> dict[str, Tensor]:
        args = (x, x, x) if key is None else (x, key, value)
        y = m(*args, **masks, need_weights=False)[0]
        # A query with no key has NaN for weights in PyTorch, and zeros in Spool.
        return {"y": y, "weights": m(*args, **masks, average_attn_weights=False)[1].nan_to_num()}

    x, memory = {"x": (2, 3, 8)}, {"key": (2, 4, 8), "value": (2, 4, 8)}
    padding = tensor([[False, False, True, True], [False, True, False, False]])
    sizes: dict[str, Any] = {"embed_dim": 8, "num_heads": 2, "batch_first": True}
    layer("MultiheadAttention", x, attend, **sizes)
    masks = {"key_padding_mask": padding, "attn_mask": torch.eye(3, 4, dtype=torch.bool)}
    layer("MultiheadAttention-masks", x | memory | masks, attend, **sizes)
    layer("MultiheadAttention-all_padding", x | memory | {"key_padding_mask": padding | tensor([[True], [False]])},
          attend, **sizes)  # fmt: skip
    layer("MultiheadAttention-sizes", x | {"key": (2, 4, 5), "value": (2, 4, 3), "attn_mask": (4, 3, 4)}, attend,
          **sizes, kdim=5, vdim=3, bias=False)  # fmt: skip

    sizes = {"d_model": 8, "nhead": 2, "dim_feedforward": 6, "dropout": 0.0, "batch_first": True}
    causal = torch.full((3, 3), -math.inf, dtype=torch.float64).triu(1)
    layer("TransformerEncoderLayer", x | {"key_padding_mask": padding[:, :3]},
          lambda m, x, key_padding_mask: m(x, src_key_padding_mask=key_padding_mask), **sizes)  # fmt: skip
    layer("TransformerEncoderLayer-causal", x, lambda m, x: m(x, causal), {"causal": "true"},
          **sizes, norm_first=True, activation="gelu", bias=False, layer_norm_eps=0.01)  # fmt: skip
    layer("TransformerDecoderLayer", x | {"memory": (2, 4, 8), "key_padding_mask": padding},
          lambda m, x, memory, key_padding_mask: m(x, memory, causal, memory_key_padding_mask=key_padding_mask),
          {"causal": "true"}, **sizes)  # fmt: skip


def recurrent() -> None:
    def run(m: nn.Module, x: Any, h: Any = None, c: Any = None, lengths: Any = None) -> dict[str, Tensor]:
        if lengths is not None:
            x = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        y, state = m(x, h if c is None else (h, c))
        if lengths is not None:
            y = nn.utils.rnn.pad_packed_sequence(y, batch_first=True)[0]
        state = state if isinstance(state, tuple) else (state,)
        return {"y": joined(y, *state), "output": y, "h": state[0]}

    x, sizes = {"x": (3, 4, 5)}, {"input_size": 5, "hidden_size": 2, "batch_first": True}
    for name in ("LSTM", "GRU", "RNN"):
        state = {"h": (4, 3, 2)} | ({"c": (4, 3, 2)} if name == "LSTM" else {})
        layer(name, x, run, **sizes, num_layers=2, bias=name != "RNN")
        layer(f"{name}-both_ways", x | state, run, **sizes, num_layers=2, bidirectional=True)
        layer(f"{name}-lengths", x | {"lengths": tensor([2, 4, 1])}, run, **sizes, bidirectional=True)
    sizes |= {"hidden_size": 3, "proj_size": 2}
    short, state = {"x": (3, 2, 5)}, {"h": (2, 3, 2), "c": (2, 3, 3)}
    layer("LSTM-projected", short, run, **sizes, num_layers=2)
    layer("LSTM-projected_state", short | state, run, **sizes, bidirectional=True)
    layer("LSTM-projected_lengths", short | state | {"lengths": tensor([1, 2, 1])}, run, **sizes, bidirectional=True)


def write_all() -> None:
    for group in (convolutions, pooling, norms, simple, attention, recurrent):
        group()
