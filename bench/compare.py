"""Runs Spool's benchmark and PyTorch's in turn, and prints the ratios.

    python bench/compare.py --device cpu --only mnist,resnet18
    python bench/compare.py --device cuda --rounds 1 --formats bfloat16:nhwc --modes graph --only networks

Run it with a Python that has torch and torchvision. What follows `--` goes to Spool's side only.
A time is the median over the rounds. "same" is PyTorch in the same type and mode and its better
layout; "best" is its fastest of all that ran. A ratio above 1 means that Spool is faster.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
Row = dict[str, Any]


def run(command: list[str], env: dict[str, str] | None = None) -> tuple[list[Row], bool]:
    """Returns a benchmark's rows, which it echoes on standard error, and whether all succeeded."""
    rows = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as process:
        for line in process.stdout or ():
            print(line, end="", file=sys.stderr, flush=True)
            if line.startswith('{"workload"'):
                rows.append(json.loads(line))
    return rows, process.returncode == 0


def run_cold(command: list[str], only: str) -> tuple[list[Row], bool]:
    """Runs each workload in a process of its own, which finds no kernels on disk."""
    from torch_bench import members  # only now, since it takes seconds to import torch

    results = []
    for name in members(only).split(","):
        with tempfile.TemporaryDirectory() as cache:
            results.append(run([*command, f"--only={name}"], os.environ | {"SPOOL_CACHE_DIR": cache, "CUDA_CACHE_PATH": cache}))
    return [row for rows, _ in results for row in rows], all(ok for _, ok in results)


def work(row: Row) -> str:
    return f"{row['workload']} {'x'.join(map(str, row.get('shape') or [row['batch']]))}"


def setting(row: Row) -> str:
    engine = f" {row['engine']}" if "engine" in row else ""
    ran = f" ({row['ran']})" if row.get("ran", row.get("engine")) != row.get("engine") else ""
    return f"{row['dtype']}:{row['layout']} {row['mode']}{engine}{ran}"


def memory(row: Row) -> str:
    return str(row.get("peak_mib", row.get("rss_mib", "")))


def medians(rows: list[Row]) -> list[Row]:
    rounds = defaultdict(list)
    for row in rows:
        rounds[work(row), setting(row)].append(row)
    return [same[-1] | {"ms": statistics.median(row["ms"] for row in same)} for same in rounds.values()]


def table(ours: list[Row], theirs: list[Row]) -> str:
    lines = [["work", "Spool", "ms", "MiB", "same: ms", "MiB", "ratio", "best", "ms", "ratio"]]
    for row in ours:
        peers = sorted((peer for peer in theirs if work(peer) == work(row)), key=lambda peer: peer["ms"])
        same = [peer for peer in peers if (peer["dtype"], peer["mode"]) == (row["dtype"], row["mode"])]
        line = [work(row), setting(row), f"{row['ms']:.4g}", memory(row)]
        line += [f"{same[0]['ms']:.4g}", memory(same[0]), f"{same[0]['ms'] / row['ms']:.2f}"] if same else [""] * 3
        line += [setting(peers[0]), f"{peers[0]['ms']:.4g}", f"{peers[0]['ms'] / row['ms']:.2f}"] if peers else [""] * 3
        lines.append(line)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def compare(args: argparse.Namespace, spool: str) -> bool:
    cuda = args.device == "cuda"
    shared = [f"--device={args.device}", f"--batch={args.batch}", f"--formats={args.formats}"]
    modes = args.modes or "eager,graph"
    torch_modes = args.torch_modes or (modes + ",compile" if cuda else "eager")
    ours = [spool, *shared, f"--modes={modes}", *args.spool_flags]
    theirs = [sys.executable, str(HERE / "torch_bench.py"), *shared, f"--modes={torch_modes}", f"--jobs={args.jobs}"]
    results: list[list[Row]] = [[], []]
    passed = True
    # On a CPU each workload has its own processes, so that resident memory is its own.
    for only in [args.only] if cuda else args.only.split(","):
        for _ in range(args.rounds):
            turns = run_cold(ours, only) if args.cold else run([*ours, f"--only={only}"]), run([*theirs, f"--only={only}"])
            for (rows, ok), side in zip(turns, results, strict=True):
                side.extend(rows)
                passed &= ok
    print(table(*map(medians, results)))
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--only", default="bn,mnist,resnet18,resnet50,infer,matmul")
    parser.add_argument("--formats", default="")
    parser.add_argument("--batch", type=int, default=0)
    parser.add_argument("--modes", help="default: eager,graph")
    parser.add_argument("--torch-modes", help="default: eager, and on a GPU the same and compile")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="how many workloads PyTorch compiles side by side")
    parser.add_argument("--cold", action="store_true", help="start each of Spool's workloads by itself, with no kernels on disk")
    parser.add_argument("--spool", help="a built benchmark, for a machine without Go")
    parser.add_argument("spool_flags", nargs="*")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        spool = args.spool or str(Path(folder, "bench.exe"))
        if not args.spool:
            subprocess.run(["go", "build", "-o", spool, "."], cwd=HERE, check=True)
        if not compare(args, spool):
            sys.exit("a benchmark failed")


if __name__ == "__main__":
    main()
