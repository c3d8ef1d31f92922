"""Writes the folder wild: checkpoints as training scripts and libraries leave them.

Run it in this folder. Each file holds the weights of model(), which count from 1 to 6.
"""

import argparse
import collections
import dataclasses
import datetime
import enum
import json
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn

OUT = Path("wild")
FLOAT8 = ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]


class Attributes(dict[str, Any]):
    """A dictionary whose keys are attributes too."""


class Mode(enum.Enum):
    FIT = "fit"


@dataclasses.dataclass(slots=True)
class Run:
    weights: dict[str, torch.Tensor]
    parent: object = None


Pair = collections.namedtuple("Pair", ["first", "second"])


def model() -> nn.Module:
    layer = nn.Linear(2, 2)
    layer.weight.data = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    layer.bias.data = torch.tensor([5.0, 6.0])
    return nn.Sequential(layer)


def weights(prefix: str = "") -> dict[str, torch.Tensor]:
    return {prefix + key: x for key, x in model().state_dict().items()}


def extras() -> dict[str, object]:
    run = Run({"mean": torch.ones(2)})
    run.parent = run
    cycle: list[object] = []
    cycle.append(cycle)
    return {
        "args": argparse.Namespace(lr=0.1, data=Path("/data"), mode=Mode.FIT, dtype=torch.float16),
        "best": np.float32(0.9),
        "steps": np.int64(2**53 + 1),
        "done": np.True_,
        "name": np.str_("naïve"),
        "history": np.asfortranarray(np.arange(6, dtype=">f8").reshape(2, 3)),
        "nothing": np.zeros((0, 2), np.float32),
        "classes": np.array(["cat", "émeu"]),
        "ragged": np.array([np.ones(1), "x"], dtype=object),
        "pair": Pair(torch.ones(1), 2),
        "run": run,
        "seen": {7},
        "counts": collections.Counter(a=3),
        "size": torch.Size([4]),
        "a.b": 1,
        "a": {"b": 2},
        "unsigned": torch.tensor([65535], dtype=torch.uint16),
        "wide": torch.tensor([2**63 - 1], dtype=torch.uint64),
        "too_wide": torch.tensor([2**63], dtype=torch.uint64),
        "complex": torch.tensor([1 + 2j]),
        "complex_array": np.array([1j]),
        "sparse": torch.eye(2).to_sparse(),
        "csr": torch.eye(2).to_sparse_csr(),
        "quantized": torch.quantize_per_tensor(torch.ones(3), 0.1, 0, torch.qint8),
        "meta": torch.empty(2, device="meta"),
        "nine_axes": torch.ones([1] * 9),
        "date": datetime.date(2020, 1, 2),
        "raw": b"\xff",
        "cycle": cycle,
    }


def shards(folder: str, base: str, suffix: str) -> None:
    (OUT / folder).mkdir(exist_ok=True)
    homes = {key: f"{base}-{i:05}-of-00002{suffix}" for i, key in enumerate(weights(), 1)}
    for key, name in homes.items():
        (torch.save if suffix == ".bin" else save_file)({key: weights()[key]}, OUT / folder / name)
    index = {"metadata": {"total_size": 24}, "weight_map": homes}
    (OUT / folder / f"{base}{suffix}.index.json").write_text(json.dumps(index, indent=2) + "\n")


def main() -> None:
    OUT.mkdir(exist_ok=True)
    everything = {"model": weights()} | extras()
    torch.save(everything, OUT / "extras.pt")
    torch.save(everything, OUT / "extras_protocol5.pt", pickle_protocol=5)
    torch.save(everything, OUT / "extras_legacy.pt", _use_new_zipfile_serialization=False)

    whole = model()
    whole.register_buffer("cache", torch.ones(1), persistent=False)
    subclass = Attributes(weights())
    subclass.__dict__.update(subclass)
    arrays: dict[str, Any] = {key: x.numpy() for key, x in weights().items()}
    zeros = {key: 0 * x for key, x in weights("model.").items()}
    for name, value in {
        "lightning.ckpt": {"state_dict": weights("model."), "callbacks": {"EMA": zeros}, "hyper_parameters": Attributes(lr=1)},
        "timm.pth.tar": {"state_dict": weights(), "state_dict_ema": zeros, "args": argparse.Namespace(model="x")},
        "own_nest.pt": {"run": {"params_ema": weights("module.")}, "iter": 3},
        "part_compiled.pt": {key.replace("0.", "0._orig_mod."): x for key, x in weights().items()},
        "beside.pt": weights("module.") | {"module.std": np.ones(3)} | {"mean": np.ones(3), "complex": torch.tensor([1j])},
        "subclass.pt": {"model": subclass},
        "module.pt": whole,
        "module_inside.pt": {"model": whole.half(), "epoch": 3},
        "float8.pt": {key: x.to(torch.float8_e4m3fn) for key, x in weights().items()},
        "two_nests.pt": {"student": weights(), "teacher": weights()},
        "sparse_weight.pt": {"model": weights() | {"0.weight": weights()["0.weight"].to_sparse()}},
        "same_name.pt": weights() | {"0": {"bias": torch.zeros(2)}},
    }.items():
        torch.save(value, OUT / name)
    traced = torch.jit.trace(model(), torch.ones(2))
    torch.jit.save(traced, OUT / "script.pt")
    (OUT / "arrays.pkl").write_bytes(pickle.dumps({"model": arrays}))
    np.save(OUT / "dictionary.npy", np.array(arrays, dtype=object))
    others: dict[str, Any] = {"classes": np.array([b"cat"]), "day": np.array(["2020-01-02"], "M8[D]"), "rows": np.zeros(1, "f4,i4")}
    np.savez(OUT / "mixed.npz", **arrays, **others)
    save_file(weights() | {"complex": torch.tensor([1j]), "nine_axes": torch.ones([1] * 9)}, OUT / "mixed.safetensors")
    shards("sharded", "model", ".safetensors")
    shards("sharded_bin", "pytorch_model", ".bin")

    every = {name: torch.arange(256).byte().view(getattr(torch, "float8_" + name)) for name in FLOAT8}
    torch.save(every | {name + ".wide": x.float() for name, x in every.items()}, OUT / "every_float8.pt")


if __name__ == "__main__":
    main()
