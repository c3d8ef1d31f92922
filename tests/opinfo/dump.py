"""Writes PyTorch's OpInfo samples, with their expected results, for the Go runner.

    python tests/opinfo/dump.py DIR [NAME...]

Each entry becomes one safetensors file. Its only tensor, "data", holds the bytes of all arrays, and
its metadata "samples" holds JSON that points into them: see `describe`, and sample.go for the reader.
"""

import argparse
import collections
import functools
import json
import multiprocessing
import os
import random
import re
import sys
import types
import unittest
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import save
from torch import Tensor

DTYPES = (torch.float32, torch.float64, torch.int64, torch.bool)
MAX_ELEMENTS = 30_000  # in a sample's inputs, and in its outputs
NUDGE = 1e-10  # the relative move with which kinks are looked for
PLACEMENT = {"device", "layout", "memory_format", "requires_grad"}  # keywords that change no value
LEFT_OUT = re.compile(
    # Random.
    r"rand(n|int)?(_like)?|bernoulli|cauchy|exponential|geometric|log_normal|multinomial|normal(\..*)?|uniform"
    r"|nn\.functional\.(.*dropout.*|rrelu|fractional_max_pool.*)|.*_lowrank"
    # Uninitialised.
    r"|(new_)?empty.*|resize_(as_)?"
    # Sparse, complex, Fourier, and for CUDA only.
    r"|.*sparse.*|.*complex|polar|c(double|float|half)|linalg\.eig(vals)?|fft\..*|i?stft|jiterator.*"
)


class Skip(Exception):
    """A sample that cannot be stored, and why."""


def load_op_db() -> list[Any]:
    """Imports op_db, whose test helpers need no more of expecttest than a base class."""
    stand_in = types.ModuleType("expecttest")
    stand_in.TestCase = unittest.TestCase  # type: ignore[attr-defined]
    sys.modules.setdefault("expecttest", stand_in)
    from torch.testing._internal import common_methods_invocations as opinfo

    # This wrapper restores the generator after a call, which would hide random samples from Call.run.
    opinfo.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    return opinfo.op_db


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def span(x: Tensor) -> Tensor:
    """Returns a copy of the memory from x's first element to its last."""
    length = 1 + sum((n - 1) * step for n, step in zip(x.shape, x.stride(), strict=True)) if x.numel() else 0
    return x.detach().as_strided((length,), (1,)).clone()


def check_dense(xs: list[Tensor]) -> None:
    if any(x.layout != torch.strided or x.is_complex() for x in xs):
        raise Skip("sparse or complex")
    if sum(x.numel() for x in xs) > MAX_ELEMENTS:
        raise Skip("too large")


class Blob:
    """The bytes of one entry's arrays. Equal arrays are stored once."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.offsets: dict[bytes, int] = {}

    def add(self, x: Tensor | None, keep_strides: bool = False) -> dict[str, Any] | None:
        if x is None:
            return None
        array: dict[str, Any] = {"dtype": type_name(x.dtype), "shape": list(x.shape)}
        if keep_strides and not x.is_contiguous():
            array["strides"] = x.stride()
        else:
            x = x.contiguous()
        raw = span(x.resolve_neg()).view(torch.uint8).numpy().tobytes()
        if raw not in self.offsets:
            self.offsets[raw] = len(self.data)
            self.data += raw
        return array | {"at": self.offsets[raw], "size": len(raw)}


def flatten(result: Any) -> list[Tensor]:
    """Returns an operation's results as a list of tensors."""
    if isinstance(result, Tensor):
        return [result]
    if isinstance(result, list | tuple):
        return [y for part in result for y in flatten(part)]
    if result is None:
        return []
    return [torch.tensor(result, dtype=torch.float64 if isinstance(result, float) else None)]


class Call:
    """One sample, with its tensors taken out of its arguments so that it can run on others."""

    def __init__(self, op: Any, sample: Any) -> None:
        self.op = op
        self.sample = sample
        self.inputs: list[Tensor] = []
        self.args = [self.encode(a) for a in (sample.input, *sample.args)]
        self.kwargs = {k: self.encode(a) for k, a in sample.kwargs.items() if k not in PLACEMENT}
        check_dense(self.inputs)

    def encode(self, a: Any) -> Any:
        """Returns an argument as JSON, and adds its tensors to the inputs."""
        if isinstance(a, Tensor):
            self.inputs.append(a)
            return {"input": len(self.inputs) - 1}
        if isinstance(a, list | tuple):
            return [self.encode(item) for item in a]
        if isinstance(a, np.generic):
            return self.encode(a.item())
        if a is None or isinstance(a, bool | int | str):
            return a
        if isinstance(a, float):
            return {"float": repr(a)}
        if isinstance(a, torch.dtype):
            return type_name(a)
        if isinstance(a, slice):
            return {"slice": self.encode((a.start, a.stop, a.step))}
        if a is Ellipsis:
            return "..."
        if isinstance(a, complex):
            raise Skip("sparse or complex")
        return {"object": type(a).__name__}

    def run(self, values: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Runs on copies of values, since some operations write to theirs. Returns the copies and the results."""
        xs = [
            span(v).as_strided(v.shape, v.stride()).requires_grad_(x.requires_grad)
            for v, x in zip(values, self.inputs, strict=True)
        ]
        pending = iter(xs)

        def fill(a: Any) -> Any:
            if isinstance(a, Tensor):
                return next(pending)
            return type(a)(map(fill, a)) if type(a) in (list, tuple) else a

        args = [fill(a) for a in (self.sample.input, *self.sample.args)]
        kwargs = {k: fill(a) for k, a in self.sample.kwargs.items()}
        state = torch.get_rng_state()
        try:
            ys = flatten(self.op(*args, **kwargs))
        except Exception as error:
            raise Skip("PyTorch refuses it") from error
        if not torch.equal(state, torch.get_rng_state()):
            raise Skip("random")
        check_dense(ys)
        return xs, ys


def gradients(ys: list[Tensor], weights: list[Tensor | None], xs: list[Tensor], record: bool = False) -> list[Tensor]:
    """Returns the gradient of sum(y * weight) for each of xs, which is zero where it has none."""
    terms = [(y * w).sum() for y, w in zip(ys, weights, strict=True) if w is not None and y.requires_grad]
    if not terms:
        return [torch.zeros_like(x) for x in xs]
    grads = torch.autograd.grad(terms, xs, create_graph=record, materialize_grads=True)
    return [g.to_dense() for g in grads]


@functools.cache
def noise(shape: torch.Size, dtype: torch.dtype, seed: int) -> Tensor:
    """Returns normal values. Samples of one shape share them, which keeps the files small."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


class Derivatives:
    """The gradients of one sample for random cotangents and, if asked for, their own gradients."""

    def __init__(self, call: Call, xs: list[Tensor], ys: list[Tensor]) -> None:
        self.call = call
        self.cotangents = [
            noise(y.shape, y.dtype, 1000 + i).detach().requires_grad_() if y.requires_grad else None
            for i, y in enumerate(ys)
        ]
        self.directions = [noise(x.shape, x.dtype, 2000 + i) for i, x in enumerate(xs) if x.requires_grad]
        self.second_order = bool(call.op.supports_gradgrad)
        try:
            self.values = self.at(call.inputs)
        except RuntimeError:  # Some samples have one derivative fewer than their entry claims.
            self.second_order = False
            self.values = self.at(call.inputs)
        self.blank_kinks()

    def at(self, values: list[Tensor]) -> list[Tensor]:
        """Returns the gradient of each watched input, followed by the second-order values.

        Those are the gradients of sum(gradient * direction) for the watched inputs, and then for the
        cotangents: without the latter, a linear operation would pass whatever its backward recorded.
        """
        xs, ys = self.call.run(values)
        watched = [x for x in xs if x.requires_grad]
        grads = gradients(ys, self.cotangents, watched, record=self.second_order)
        if self.second_order:
            grads += gradients(grads, [*self.directions], watched + [c for c in self.cotangents if c is not None])
        return [g.detach() for g in grads]

    def blank_kinks(self) -> None:
        """Writes NaN, for "unspecified", over derivatives that jump when the inputs move a little."""
        moves = [
            NUDGE * noise(x.shape, x.dtype, 3000 + i) * torch.where(x == 0, 1, x.detach()) if x.requires_grad else None
            for i, x in enumerate(self.call.inputs)
        ]
        jumps = [~g.isfinite() for g in self.values]
        for sign in (1, -1):
            moved = [x if m is None else x.detach() + sign * m for x, m in zip(self.call.inputs, moves, strict=True)]
            try:
                near = self.at(moved)
            except (Skip, RuntimeError):  # The sample lies on the edge of the domain.
                continue
            for jump, g, h in zip(jumps, self.values, near, strict=True):
                jump |= ~torch.isclose(h, g, rtol=1e-3, atol=1e-4) if h.shape == g.shape else True
        self.values = [g.masked_fill(jump, torch.nan) for g, jump in zip(self.values, jumps, strict=True)]


def differentiable(op: Any, x: Tensor) -> bool:
    """Rules out NaN and infinity, and the far negative values at which polygamma takes seconds."""
    return bool(x.isfinite().all() and ("gamma" not in op.name or (x > -1e4).all()))


def describe(call: Call, blob: Blob) -> dict[str, Any]:
    """Returns a sample's JSON, and puts its arrays in blob."""
    xs, ys = call.run(call.inputs)
    record: dict[str, Any] = {
        "args": call.args,
        "kwargs": call.kwargs,
        "inputs": [blob.add(x, keep_strides=True) for x in call.inputs],
        "outputs": [blob.add(y) for y in ys],
    }
    watched = [i for i, x in enumerate(xs) if x.requires_grad]
    if not watched or not any(y.requires_grad for y in ys) or not all(differentiable(call.op, xs[i]) for i in watched):
        return record
    try:
        d = Derivatives(call, xs, ys)
    except RuntimeError:  # PyTorch has no gradient for this sample.
        return record
    record["watched"] = watched
    record["cotangents"] = [blob.add(c) for c in d.cotangents]
    record["grads"] = [blob.add(g) for g in d.values[: len(watched)]]
    if d.second_order:
        record["directions"] = [blob.add(v) for v in d.directions]
        record["second"] = [blob.add(g) for g in d.values[len(watched) :]]
    return record


def generate(source: Any, dtype: torch.dtype, watch: bool) -> list[Any]:
    """Returns one generator's samples, the same each time."""
    torch.default_generator.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    try:
        return list(source("cpu", dtype, requires_grad=watch, set_seed=False))
    except ValueError:  # A few generators ask for the gradient of an integer.
        if not watch:
            raise
        samples = generate(source, dtype, False)
        for sample in samples:
            for x in (sample.input, *sample.args):
                if isinstance(x, Tensor) and x.dtype == dtype:
                    x.requires_grad_()
        return samples


def all_samples(op: Any) -> Iterator[Any]:
    """Yields an entry's ordinary samples, and its reference ones, which add extreme values and odd strides."""
    sources = [op.sample_inputs, op.reference_inputs] if op.reference_inputs_func else [op.sample_inputs]
    for dtype in DTYPES:
        if dtype in op.supported_dtypes("cpu"):
            for source in sources:
                yield from generate(source, dtype, dtype == torch.float64 and op.supports_autograd)


@functools.cache
def entries() -> dict[str, Any]:
    return {op.full_name: op for op in load_op_db() if not LEFT_OUT.fullmatch(op.full_name)}


def dump(directory: Path, name: str) -> tuple[int, collections.Counter[str]]:
    """Writes one entry, unless it has no sample to store. Returns the number of samples, and of those skipped."""
    op = entries()[name]
    skipped: collections.Counter[str] = collections.Counter()
    blob = Blob()
    records: dict[str, None] = {}  # in order, without the samples that both sources give
    for sample in all_samples(op):
        try:
            records[json.dumps(describe(Call(op, sample), blob), separators=(",", ":"))] = None
        except Skip as reason:
            skipped[str(reason)] += 1
    if records:
        # The "+" keeps T and t apart where file names ignore case.
        stem = op.full_name if op.full_name.islower() else op.full_name + "+"
        content = save({"data": np.frombuffer(blob.data, np.uint8)}, {"samples": f"[{','.join(records)}]"})
        (directory / f"{stem}.safetensors").write_bytes(content)
    return len(records), skipped


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes PyTorch's OpInfo samples for the Go runner.")
    parser.add_argument("directory", metavar="DIR", type=Path)
    parser.add_argument("names", metavar="NAME", nargs="*", help="entries to write, in place of all")
    options = parser.parse_args()

    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # or an entry makes samples on the card, which a forked process cannot
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    if unknown := [name for name in options.names if name not in entries()]:
        parser.error(f"unknown or left out: {' '.join(unknown)}")
    options.directory.mkdir(parents=True, exist_ok=True)
    names = options.names or list(entries())
    with multiprocessing.get_context("fork").Pool(min(os.cpu_count() or 1, 16)) as pool:
        results = pool.map(functools.partial(dump, options.directory), names, chunksize=1)
    counts = [count for count, _ in results]
    skipped = sum((reasons for _, reasons in results), collections.Counter[str]())
    print(f"PyTorch {torch.__version__}: {sum(map(bool, counts))} entries, {sum(counts)} samples")
    print(f"skipped samples: {dict(skipped)}")


if __name__ == "__main__":
    main()
