"""Runs the Go program in this folder and its peers in turn, and prints the ratios.

    python bench/published/compare.py --device cpu --only generate,start
    python bench/published/compare.py --device cuda

`go doc ./bench/published` describes the workloads. Each side's figure is its best of all rounds.
"""

import argparse
import importlib.util
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

WIDTH, HEADS = 768, 12


def transformers(prompt: torch.Tensor, dtype: torch.dtype, count: int) -> Callable[[], object]:
    library = importlib.import_module("transformers")
    with prompt.device:
        model = library.GPT2LMHeadModel(library.GPT2Config()).to(dtype).eval()
    mask = torch.ones_like(prompt)
    return lambda: model.generate(
        prompt, attention_mask=mask, max_new_tokens=count, eos_token_id=None, pad_token_id=1
    ).cpu()


def twin(prompt: torch.Tensor, dtype: torch.dtype, count: int) -> Callable[[], object]:
    """The same work in eager PyTorch, without transformers' bookkeeping."""

    def block() -> nn.ModuleList:
        mlp = [nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU("tanh"), nn.Linear(4 * WIDTH, WIDTH)]
        qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        return nn.ModuleList([qkv, nn.Linear(WIDTH, WIDTH), nn.Sequential(*mlp)]).to(dtype)

    with prompt.device:
        tokens, places = nn.Embedding(50257, WIDTH, dtype=dtype), nn.Embedding(1024, WIDTH, dtype=dtype)
        blocks, norm = [block() for _ in range(12)], nn.LayerNorm(WIDTH, dtype=dtype)

    def generate() -> None:
        ids, used = prompt, 0
        cache: dict[int, torch.Tensor] = {}
        for _ in range(count):
            n = ids.shape[1]
            x = tokens(ids) + places.weight[used : used + n]
            for i, (qkv, out, mlp) in enumerate(blocks):
                y = qkv(x).view(1, n, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
                kv = cache[i] = torch.cat([cache[i], y[1:]], 3) if used else y[1:]
                y = nn.functional.scaled_dot_product_attention(y[0], kv[0], kv[1], is_causal=not used)
                x = x + out(y.transpose(1, 2).flatten(2))
                x = x + mlp(x)
            ids, used = (norm(x[:, -1:]) @ tokens.weight.T).argmax(-1), used + n
            ids.item()

    return generate


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def compare(args: argparse.Namespace, spool: str) -> None:
    def ours(workload: str) -> Any:
        command = [spool, f"-device={args.device}", f"-only={workload}", f"-tokens={args.tokens}"]
        line = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        print(line, end="", flush=True)
        return json.loads(line)

    if "generate" in args.only:
        prompt = torch.zeros(1, 16, dtype=torch.long, device=args.device)
        dtype = torch.float32 if args.device == "cpu" else torch.bfloat16
        makers = {"transformers": transformers, "twin": twin}
        peers = {name: makers[name](prompt, dtype, args.tokens) for name in args.peers.split(",")}
        rows, rates = [], dict.fromkeys(peers, 0.0)
        for _ in range(args.rounds):
            rows.append(ours("generate"))
            for name, work in peers.items():
                rates[name] = max(rates[name], *(args.tokens / seconds(work) for _ in range(3)))
        rate, used, peak = (
            max(row[key] for row in rows) for key in ("tokens_per_s", "weights_gb_per_s", "read_gb_per_s")
        )
        print(
            f"Spool: {rate:.1f} tokens/s; {used:.1f} GB/s of weights, {used / peak:.0%} of the {peak:.1f} that a sum reads"
        )
        for name, theirs in rates.items():
            print(f"{name}: {theirs:.1f} tokens/s, a ratio of {rate / theirs:.2f}")
    if "start" in args.only:
        print(f"Spool: {min(ours('start')['seconds'] for _ in range(args.rounds)):.3f} s to the first embedding")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--only", default="generate")
    parser.add_argument("--peers", default="transformers,twin" if importlib.util.find_spec("transformers") else "twin")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--spool", help="the built Go program, for a machine without Go")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, torch.inference_mode():
        spool = args.spool or str(Path(folder, "published.exe"))
        if not args.spool:
            subprocess.run(["go", "build", "-o", spool, "."], cwd=Path(__file__).parent, check=True)
        compare(args, spool)


if __name__ == "__main__":
    main()
