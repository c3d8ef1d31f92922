"""Writes the PyTorch, NumPy and safetensors files that the package's tests read.

Run it in this folder. Every tensor counts up from a known number, so the tests
need no file of expected values. version1.safetensors is not made here: it is
Spool's own, and must never change.
"""

import argparse
import os
from collections import OrderedDict

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn


def count(*shape: int, start: int = 0) -> torch.Tensor:
    return torch.arange(start, start + int(np.prod(shape))).reshape(shape).float()


def assorted() -> dict[str, torch.Tensor]:
    """Returns a tensor of each type, and views of one storage."""
    signed = ["float64", "float32", "float16", "bfloat16", "int64", "int32", "int16", "int8"]
    tensors = {name: count(2, 3, start=-2).to(getattr(torch, name)) for name in signed}
    base = count(3, 4)
    return tensors | {
        "uint8": count(2, 3, start=250).to(torch.uint8),
        "bool": count(2, 3, start=-2).bool(),
        "scalar": torch.tensor(7.0),
        "empty": torch.zeros(0, 3),
        "transposed": base.t(),
        "sliced": base[1:, ::2],
        "expanded": base[2, 1:3].expand(2, 2),
        "parameter": nn.Parameter(count(2)),
    }


def network() -> nn.Module:
    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3))
    for i, x in enumerate(model.state_dict().values()):
        x.copy_(count(*x.shape, start=10 * i))
    return model


def training_run() -> dict[str, object]:
    """Returns what a script that uses DataParallel saves, before batches were counted."""
    model = network().half()
    weights = OrderedDict(
        ("module." + key, x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x)
        for key, x in model.state_dict().items()
        if "num_batches_tracked" not in key
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    optimizer.state[next(model.parameters())]["momentum_buffer"] = count(3, 2, 2, 2)
    return {
        "epoch": 12,
        "best": 91.25,
        "arch": "tiny",
        "args": argparse.Namespace(mean=count(3), seen={1, 2}, loss=np.float32(1), raw=b"\xff"),
        "state_dict": weights,
        "optimizer": optimizer.state_dict(),
    }


class Command:
    """Makes a folder if it is ever unpickled in earnest."""

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return os.mkdir, ("unpickled",)


def main() -> None:
    torch.save(assorted(), "assorted.pt")
    torch.save(assorted(), "assorted_protocol5.pt", pickle_protocol=5)
    torch.save(assorted(), "assorted_legacy.pt", _use_new_zipfile_serialization=False)
    packed = {key: x.detach().clone(memory_format=torch.contiguous_format) for key, x in assorted().items()}
    save_file(packed, "assorted.safetensors")
    arrays = {key: x.detach().numpy() for key, x in assorted().items() if key != "bfloat16"}
    np.savez_compressed("assorted.npz", allow_pickle=False, **arrays)
    np.save("fortran_big_endian.npy", np.asfortranarray(count(2, 3, start=-2).numpy().astype(">i2")))
    np.save("objects.npy", np.array([None]))

    torch.save(count(2), "bare.pt")
    torch.save({"x": count(2), "hook": Command()}, "command.pt")
    torch.save({"x": count(2).to_sparse()}, "sparse.pt")
    torch.serialization.set_crc32_options(False)
    torch.save(count(2), "bare_no_crc.pt")
    torch.serialization.set_crc32_options(True)

    # A storage's device is only a label in the file, so no GPU is needed.
    torch.serialization.register_package(0, lambda _: "cuda:0", lambda _, __: None)
    torch.save(training_run(), "run.pth")
    torch.save(training_run(), "run_legacy.th", _use_new_zipfile_serialization=False)


if __name__ == "__main__":
    main()
