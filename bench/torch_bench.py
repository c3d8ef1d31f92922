"""Times PyTorch on the workloads of the Go program in this folder, and prints the same JSON lines.

    python bench/torch_bench.py --device cuda --modes eager,graph,compile [--only mnist,bn]
    python bench/torch_bench.py --device cpu

`go doc ./bench` describes the workloads. The modes are eager, graph (eager, replayed as a CUDA
graph) and compile (torch.compile, replayed on a GPU). cuDNN's tuning is always on.
"""

import argparse
import contextlib
import itertools
import json
import math
import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import torch
from torch import nn
from torch_formulas import FORMULAS
from torch_networks import networks
from torch_others import OTHERS
from torch_sweep import SWEEP

Shape = tuple[int, ...]
Step = Callable[[], torch.Tensor]

CPU_SHAPES: dict[str, list[Shape]] = {
    "mnist": [(128, 1, 28, 28)],
    "resnet18": [(32, 3, 32, 32)],
    "resnet50": [(8, 3, 224, 224)],
    "bn": [(4, 16, 56, 56), (32, 64, 56, 56), (32, 256, 14, 14)],
    "infer": [(1, 3, 32, 32), (1, 3, 224, 224)],
    "matmul": [(2048, 2048)],
    "start": [(128, 1, 28, 28)],
}
CPU_SHAPES |= {name: [network.cpu] for name, network in (networks(gpu=False) | OTHERS).items()}
CPU_SHAPES |= {name: [formula.cpu] for name, formula in (FORMULAS | SWEEP).items()}
GPU_SHAPES: dict[str, list[Shape]] = CPU_SHAPES | {
    "resnet18": [(512, 3, 32, 32)],
    "resnet50": [(256, 3, 224, 224)],
    "bn": [
        (4, 16, 56, 56),
        (256, 64, 112, 112),
        (256, 256, 56, 56),
        (256, 512, 28, 28),
        (256, 256, 14, 14),
        (256, 512, 7, 7),
    ],
}
GPU_SHAPES |= {name: [network.gpu] for name, network in (networks(gpu=True) | OTHERS).items()}
GPU_SHAPES |= {name: [formula.gpu] for name, formula in (FORMULAS | SWEEP).items()}
SETS = {"networks": ",".join(networks(gpu=False)), "others": "llama,resnext,denoiser", "formulas": ",".join(FORMULAS)}
SETS["sweep"] = ",".join(SWEEP)


@dataclass(frozen=True)
class Trial:
    """One line of the output, still to be measured."""

    name: str
    shape: Shape
    device: str
    dtype: torch.dtype
    layout: str
    mode: str

    @property
    def cuda(self) -> bool:
        return self.device == "cuda"

    @property
    def dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def memory_format(self) -> torch.memory_format:
        return torch.channels_last if self.layout == "nhwc" else torch.contiguous_format

    def random(self, dtype: torch.dtype, shape: Shape | None = None) -> torch.Tensor:
        x = torch.randn(shape or self.shape, device=self.device, dtype=dtype)
        return x.contiguous(memory_format=self.memory_format) if x.ndim == 4 else x

    def place(self, net: nn.Module) -> Callable[[torch.Tensor], torch.Tensor]:
        net.to(self.device, memory_format=self.memory_format)  # type: ignore[call-overload, unused-ignore]
        return torch.compile(net, dynamic=False) if self.mode == "compile" else net

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device, self.dtype, enabled=self.dtype != torch.float32, cache_enabled=False)


def mnist_net() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in (1, 32), (32, 64):
        conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        layers += [conv, nn.BatchNorm2d(outputs), nn.ReLU(True), nn.MaxPool2d(2)]
    hidden = nn.Linear(3136, 128, bias=False)
    return nn.Sequential(*layers, nn.Flatten(), hidden, nn.BatchNorm1d(128), nn.ReLU(True), nn.Linear(128, 10))


def resnet(depth: int, pixels: int) -> nn.Module:
    # Imported here so that the start workload does not pay for it.
    import torchvision  # type: ignore[import-untyped, unused-ignore]

    net: nn.Module = torchvision.models.get_model(f"resnet{depth}", num_classes=10 if pixels == 32 else 1000)
    if pixels == 32:
        net.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
        net.maxpool = nn.Identity()
    return net


def training(trial: Trial) -> Step:
    is_resnet = trial.name.startswith("resnet")
    net = resnet(int(trial.name.removeprefix("resnet")), trial.shape[2]) if is_resnet else mnist_net()
    forward = trial.place(net)
    opt = torch.optim.SGD(net.parameters(), lr=0.01, momentum=0.9, fused=True)
    x = trial.random(torch.float32)
    y = torch.randint(1000 if trial.name == "resnet50" else 10, trial.shape[:1], device=trial.device)

    def step() -> torch.Tensor:
        opt.zero_grad()
        with trial.autocast():
            loss = nn.functional.cross_entropy(forward(x), y)
        torch.autograd.backward(loss)
        opt.step()
        return loss.detach()

    return step


def network_training(trial: Trial) -> Step:
    network = (networks(trial.cuda) | OTHERS)[trial.name]
    net = network.make().to(trial.device, memory_format=trial.memory_format)  # type: ignore[call-overload, unused-ignore]
    opt = torch.optim.AdamW(net.parameters(), 3e-4, fused=True, capturable=trial.cuda)

    def classes(*shape: int) -> torch.Tensor:
        return torch.randint(network.classes, shape, device=trial.device)

    x = classes(*trial.shape) if network.labels == "token" else trial.random(torch.float32)
    batch = trial.shape[0]
    y = classes(*{"pixel": (batch, *trial.shape[2:]), "token": (x.numel(),)}.get(network.labels, (batch,)))

    def loss() -> torch.Tensor:
        with trial.autocast():
            result: torch.Tensor = net(x)
            return result if network.labels == "none" else nn.functional.cross_entropy(result, y)

    # torch.compile leaves recurrent layers to cuDNN, and gains nothing around them.
    recurrent = any(isinstance(layer, nn.RNNBase) for layer in net.modules())
    forward = torch.compile(loss, dynamic=False) if trial.mode == "compile" and not recurrent else loss

    def step() -> torch.Tensor:
        opt.zero_grad()
        value = forward()
        torch.autograd.backward(value)
        opt.step()
        return value.detach()

    return step


def formula_pass(trial: Trial) -> Step:
    formula = (FORMULAS | SWEEP)[trial.name]
    watched_shapes, fixed_shapes = formula.operands(trial.shape)
    watched = [trial.random(trial.dtype, shape) for shape in watched_shapes]
    fixed = [trial.random(trial.dtype, shape) for shape in fixed_shapes]
    watched = [(x.contiguous() if fixed else x).requires_grad_() for x in watched]  # rotary's axes are no image's
    forward = torch.compile(formula.forward, dynamic=False) if trial.mode == "compile" else formula.forward
    with torch.no_grad():
        dy = torch.randn_like(formula.forward(*watched, *fixed))
    if trial.name not in SWEEP:
        return lambda: torch.autograd.grad(forward(*watched, *fixed), watched, dy)[0]

    # Like Spool's Backward, this gives each operand a gradient with memory of its own, where grad would return views of dy.
    def step() -> torch.Tensor:
        for x in watched:
            x.grad = None
        torch.autograd.backward(forward(*watched), dy)
        return dy

    return step


def batch_norm(trial: Trial) -> Step:
    net = nn.Sequential(nn.BatchNorm2d(trial.shape[1]), nn.ReLU(True))
    forward = trial.place(net)
    x, dy = trial.random(trial.dtype).requires_grad_(), trial.random(trial.dtype)
    return lambda: torch.autograd.grad(forward(x), [x, *net.parameters()], dy)[1]


def fold(net: nn.Module) -> None:
    """Merges each BatchNorm into the convolution that is declared just before it."""
    for parent in list(net.modules()):
        children = list(parent.named_children())
        for (conv_name, conv), (bn_name, bn) in itertools.pairwise(children):
            if isinstance(conv, nn.Conv2d) and isinstance(bn, nn.BatchNorm2d):
                setattr(parent, conv_name, nn.utils.fuse_conv_bn_eval(conv, bn))
                setattr(parent, bn_name, nn.Identity())


def inference(trial: Trial) -> Step:
    net = resnet(18, trial.shape[2]).eval()
    fold(net)
    forward, x = trial.place(net), trial.random(torch.float32)

    def step() -> torch.Tensor:
        with torch.inference_mode(), trial.autocast():
            return forward(x)

    return step


def product(trial: Trial) -> Step:
    rows, n = trial.shape
    a, b = (torch.randn(m, n, device=trial.device, dtype=trial.dtype) for m in (rows, n))
    return lambda: a @ b


def median_ms(step: Callable[[], object], cuda: bool) -> float:
    def timed(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            step()
        if cuda:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls * 1e3

    timed(5 if cuda else 2)
    calls = max(1, int(50 / timed(1)))
    return statistics.median(timed(calls) for _ in range(7))


def captured(step: Step) -> Step:
    side = torch.cuda.Stream()  # type: ignore[no-untyped-call, unused-ignore]
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()

    def replay() -> torch.Tensor:
        graph.replay()
        return result

    return replay


def make_step(trial: Trial) -> Step:
    makers = {"bn": batch_norm, "infer": inference, "matmul": product}
    makers |= dict.fromkeys(networks(trial.cuda) | OTHERS, network_training) | dict.fromkeys(FORMULAS | SWEEP, formula_pass)
    return makers.get(trial.name, training)(trial)


def time_job(trial: Trial, work: Step) -> dict[str, float]:
    if trial.cuda:
        torch.cuda.empty_cache()
    start = time.perf_counter()
    work()
    if trial.cuda:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    first_s = round(time.perf_counter() - start, 2)
    with contextlib.suppress(OSError):  # restarts Linux's record of peak resident memory
        Path("/proc/self/clear_refs").write_text("5")
    step = captured(work) if trial.cuda and trial.mode != "eager" else work
    row = {"ms": round(median_ms(step, trial.cuda), 4), "first_s": first_s}
    if trial.cuda:
        row["peak_mib"] = torch.cuda.max_memory_allocated() >> 20
    elif sys.platform == "linux":
        row["rss_mib"] = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) >> 10
    if not step().isfinite().all():
        sys.exit(f"{trial}: the result is not finite")
    return row


def time_start(trial: Trial) -> dict[str, float]:
    """Times three new processes up to their first step, after one that fills the caches on disk."""
    command = [sys.executable, __file__, "--first-step", f"--device={trial.device}", f"--batch={trial.shape[0]}"]
    times = []
    for _ in range(4):
        start = time.perf_counter()
        with subprocess.Popen([*command, f"--formats={trial.dtype_name}:{trial.layout}"], stdout=subprocess.PIPE) as p:
            if p.stdout is None or not p.stdout.readline():
                sys.exit(f"{trial}: the process failed")
            times.append((time.perf_counter() - start) * 1e3)
    return {"ms": round(statistics.median(times[1:]), 4)}


def measure(trial: Trial, bytes_per_ms: float, compiled: Step | None = None) -> None:
    if compiled is None:
        torch.compiler.reset()
    row: dict[str, object] = {"workload": trial.name}
    row |= {"shape": trial.shape} if trial.name in ("bn", "infer", "matmul") else {"batch": trial.shape[0]}
    row |= {"dtype": trial.dtype_name, "layout": trial.layout}
    if trial.name == "bn":
        row["floor_ms"] = round(5 * math.prod(trial.shape) * trial.dtype.itemsize / bytes_per_ms, 4)
    result = time_start(trial) if trial.name == "start" else time_job(trial, compiled or make_step(trial))
    if trial.name == "matmul":
        result["gflop_per_s"] = round(2e-6 * math.prod(trial.shape) * trial.shape[1] / result["ms"])
    print(json.dumps(row | {"mode": trial.mode} | result), flush=True)


def attempt(trial: Trial, bytes_per_ms: float) -> bool:
    """Measures a trial, and reports whether it did. PyTorch lacks some operations in half precision."""
    try:
        measure(trial, bytes_per_ms)
    except RuntimeError as error:
        print(f"{trial.name}: {error}", file=sys.stderr)
        return False
    return True


def compile_and_wait(trial: Trial, line: Connection) -> None:
    """Compiles a trial in a process of its own, and measures it when it is told the bandwidth."""
    # cuDNN's plans are cached by this setting too, so they are tuned afresh on the quiet card.
    torch.backends.cudnn.deterministic = True
    work = make_step(trial)
    work()
    torch.cuda.empty_cache()
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = False, True
    line.send("compiled")
    measure(trial, line.recv(), work)
    line.send("measured")


def compile_together(trials: list[Trial], jobs: int) -> list[tuple[BaseProcess, Connection]]:
    context = multiprocessing.get_context("spawn")
    waiting: list[tuple[BaseProcess, Connection]] = []

    def make_room(most: int) -> None:
        while len(busy := [line for _, line in waiting if not line.poll()]) > most:  # a failure closes the line
            wait(busy)

    for trial in trials:
        make_room(jobs - 1)
        ours, theirs = context.Pipe()
        process = context.Process(target=compile_and_wait, args=(trial, theirs))
        process.start()
        theirs.close()
        waiting.append((process, ours))
    make_room(0)
    return waiting


def take_turn(process: BaseProcess, line: Connection, bytes_per_ms: float) -> bool:
    """Has a process measure its trial, and reports whether it did."""
    try:
        line.recv()
        line.send(bytes_per_ms)
        line.recv()
    except (EOFError, OSError):
        return False
    process.kill()  # it would take ten seconds to exit
    process.join()
    return True


def copy_bandwidth(device: str) -> float:
    src = torch.randn(2**29 if device == "cuda" else 2**26, device=device)
    dst = torch.empty_like(src)
    return float(2 * src.nbytes / median_ms(lambda: dst.copy_(src), device == "cuda"))


def members(only: str) -> str:
    """Returns a list of workloads and sets, with each set replaced by its workloads."""
    return ",".join(SETS.get(name, name) for name in only.split(","))


def list_trials(args: argparse.Namespace) -> list[Trial]:
    cuda = args.device == "cuda"
    pairs = args.formats or ("bfloat16:nhwc,float16:nhwc,float32:nchw" if cuda else "float32:nchw,float32:nhwc")
    formats = [pair.split(":") for pair in pairs.split(",")]
    return [
        Trial(name, (args.batch or shape[0], *shape[1:]), args.device, getattr(torch, dtype), layout, mode)
        for mode in args.modes.split(",")
        for name in args.only.split(",")
        for i, (dtype, layout) in enumerate(formats)
        if (name != "start" and len(CPU_SHAPES[name][0]) == 4) or all(dtype != earlier for earlier, _ in formats[:i])
        for shape in (GPU_SHAPES if cuda else CPU_SHAPES)[name]
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--modes", default="eager")
    parser.add_argument("--only", default="bn,mnist,resnet18,resnet50", help=f"any of {', '.join(CPU_SHAPES)}")
    parser.add_argument("--formats", help="dtype:layout pairs, such as float16:nhwc,float32:nchw")
    parser.add_argument("--batch", type=int, default=0, help="batch size, in place of each workload's own")
    parser.add_argument("--first-step", action="store_true", help="take one mnist step and exit")
    parser.add_argument("--jobs", type=int, default=1, help="how many workloads to compile side by side, before any is timed")
    args = parser.parse_args()
    args.only = members(args.only)
    for given, known in (args.only, set(CPU_SHAPES)), (args.modes, {"eager", "graph", "compile"}):
        if not set(given.split(",")) <= known:
            parser.error(f"{given}: want any of {', '.join(sorted(known))}")
    torch.backends.cudnn.benchmark = True
    if args.first_step:
        args.only = "mnist"
        print(training(list_trials(args)[0])().item(), flush=True)
        return

    trials = list_trials(args)
    waiting = compile_together(trials, args.jobs) if args.jobs > 1 else []
    bytes_per_ms = copy_bandwidth(args.device)
    device = torch.cuda.get_device_name() if args.device == "cuda" else "cpu"
    machine = {"torch": torch.__version__, "threads": torch.get_num_threads(), "device": device}
    print(json.dumps(machine | {"copy_gb_per_s": round(bytes_per_ms / 1e6)}), flush=True)
    measured = [take_turn(*turn, bytes_per_ms) for turn in waiting] or [attempt(trial, bytes_per_ms) for trial in trials]
    if failed := [trial.name for trial, ok in zip(trials, measured, strict=True) if not ok]:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
