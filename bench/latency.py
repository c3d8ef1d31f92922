"""Times inference on one sample in Spool and in onnxruntime, in turns, and prints the ratios.

    python bench/latency.py --only resnet50,minilm

Run it with a Python that has torch, torchvision, transformers, onnx and onnxruntime. Both sides get the same
file and inputs, and Spool's results are checked. A row marked "layers" is the same network made of Spool's own
layers, and one marked "replay" is compiled WithReplay. A ratio above 1 means that Spool is faster. "held" is all
the memory that Spool keeps between runs.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import safetensors.numpy

HERE = Path(__file__).resolve().parent
WITH_LAYERS = ("resnet50", "bert", "lstm")
TURN_MS = 150


def inputs_of(name: str) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    if name in ("resnet50", "lstm"):
        return {"x": rng.standard_normal((1, 3, 224, 224) if name == "resnet50" else (1, 128, 256), np.float32)}
    ids = rng.integers(1000, 30000, (1, 16 if name == "minilm16" else 128))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def write_model(name: str, path: Path) -> None:
    import huggingface_hub  # these take seconds, which a run with a --folder of models is spared
    import torch
    import torchvision
    import transformers

    class Encoder(transformers.BertModel):
        def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> Any:
            return super().forward(input_ids=ids, attention_mask=mask, token_type_ids=types, use_cache=False)[0]

    if name.startswith("minilm"):
        shutil.copy(huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
        return
    builders = {
        "resnet50": torchvision.models.resnet50,
        "bert": lambda: Encoder(transformers.BertConfig(), add_pooling_layer=False),
        "lstm": lambda: torch.nn.LSTM(256, 512, 2, batch_first=True),
    }
    torch.manual_seed(0)
    inputs = inputs_of(name)
    examples = tuple(map(torch.from_numpy, inputs.values()))
    torch.onnx.export(builders[name]().eval(), examples, path, input_names=list(inputs), dynamo=False, opset_version=17)


def compare(name: str, folder: Path, command: list[str], args: argparse.Namespace) -> str:
    options, inputs = onnxruntime.SessionOptions(), inputs_of(name)
    options.intra_op_num_threads = args.threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its idle threads take Spool's cores
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    safetensors.numpy.save_file(inputs | {"expected": session.run(None, inputs)[0]}, folder / "data.safetensors")

    def theirs() -> float:
        start = time.perf_counter()
        session.run(None, inputs)
        return 1000 * (time.perf_counter() - start)

    env = os.environ | {"GOMAXPROCS": str(args.threads)}
    with subprocess.Popen([*command, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env) as spool:

        def ours(runs: int) -> Any:
            assert spool.stdin and spool.stdout
            print(runs, file=spool.stdin, flush=True)
            return json.loads(spool.stdout.readline() or "null") or sys.exit(f"Spool failed on {name}")

        report, runs = ours(3), max(round(TURN_MS / min(theirs() for _ in range(3))), 2)
        times: tuple[list[float], list[float]] = [], []
        for _ in range(args.rounds):
            report = ours(runs)
            times[0].extend(report["ms"])
            times[1].extend(theirs() for _ in range(runs))
    figures = [x for a, b in (map(min, times), map(statistics.median, times)) for x in (a, b, b / a)]
    return "".join(f"{x:10.2f}" for x in figures) + f"{report['weights_mib']:10.0f}{report['held_mib']:10.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="resnet50,bert,lstm,minilm,minilm16")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--folder", type=Path, help="keeps the models from run to run")
    parser.add_argument("--spool", help="a built bench/latency, for a machine without Go")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        spool = args.spool or str(Path(scratch, "latency.exe"))
        if not args.spool:
            subprocess.run(["go", "build", "-o", spool, "./latency"], cwd=HERE, check=True)
        print(f"{'':16}{'best, ms':>30}{'median, ms':>30}{'MiB':>20}")
        print(f"{'':16}" + "".join(f"{title:>10}" for title in ["Spool", "runtime", "ratio"] * 2 + ["weights", "held"]))
        for name in args.only.split(","):
            folder = (args.folder or Path(scratch)) / name
            if not (folder / "model.onnx").exists():
                folder.mkdir(parents=True, exist_ok=True)
                write_model(name, folder / "model.onnx")
            print(f"{name:16}{compare(name, folder, [spool], args)}", flush=True)
            label, flag = ("layers", f"-layers={name}") if name in WITH_LAYERS else ("replay", "-replay")
            print(f"{name + ' ' + label:16}{compare(name, folder, [spool, flag], args)}", flush=True)


if __name__ == "__main__":
    main()
