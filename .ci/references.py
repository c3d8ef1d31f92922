"""Fails unless the committed reference values are what their scripts write today.

Numbers are compared within rounding, which differs between CPUs and builds of PyTorch.
"""

import json
import math
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors import safe_open

SCRIPTS = ["tests/testdata/generate.py", "data/testdata/transforms.py", "tensor/testdata/printed.py"]


def read(path: Path) -> object:
    if path.suffix == ".json":
        return json.loads(path.read_text())
    with safe_open(path, "pt") as file:  # type: ignore[no-untyped-call, unused-ignore]
        return [file.metadata(), {name: file.get_tensor(name) for name in file.keys()}]  # noqa: SIM118


def same(a: object, b: object) -> bool:
    match a, b:
        case dict(), dict():
            return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
        case list(), list():
            return len(a) == len(b) and all(map(same, a, b))
        case float(), float():
            return math.isclose(a, b, rel_tol=1e-6, abs_tol=2e-6)
        case torch.Tensor(), torch.Tensor():
            return (a.dtype, a.shape) == (b.dtype, b.shape) and a.double().allclose(b.double(), 1e-6, 1e-9, True)
    return a == b


def references(folder: Path) -> dict[Path, object]:
    paths = [p for suffix in ("json", "safetensors") for p in folder.rglob(f"*.{suffix}")]
    # The image files, and so their checksums, differ between builds of Pillow's encoders.
    return {p.relative_to(folder): read(p) for p in paths if p.name != "pillow.json"}


def stale(script: Path) -> list[Path]:
    with tempfile.TemporaryDirectory() as folder:
        for source in script.parent.glob("*.py"):
            shutil.copy(source, folder)
        subprocess.run([sys.executable, script.name], cwd=folder, check=True)
        old, new = references(script.parent), references(Path(folder))
    return [script.parent / name for name in sorted(old | new) if not same(old.get(name), new.get(name))]


if __name__ == "__main__":
    if paths := [path for script in SCRIPTS for path in stale(Path(script))]:
        sys.exit(f"not what the scripts write: {', '.join(map(str, paths))}")
