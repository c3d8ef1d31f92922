"""Trains ResNet-18 on Fashion-MNIST in PyTorch, by the recipe of examples/resnet.

    python bench/torch_fashion.py [--compile] [FOLDER]

The images stay on the GPU and are shifted and flipped there, which is PyTorch's quickest way.
"""

import argparse
import gzip
import math
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import nn
from torch_bench import resnet

EPOCHS, BATCH, SHIFT = 15, 256, 2


def read(folder: Path, part: str) -> tuple[torch.Tensor, torch.Tensor]:
    def values(name: str, header: int) -> torch.Tensor:
        data = bytearray(gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()))
        return torch.frombuffer(data, dtype=torch.uint8, offset=header).cuda()

    return values("images-idx3", 16).view(-1, 28, 28) / 255, values("labels-idx1", 8).long()


def augmented(images: torch.Tensor) -> torch.Tensor:
    n, side = images.shape[:2]
    rows, columns = torch.randint(2 * SHIFT + 1, (2, n, 1), device="cuda") + torch.arange(side, device="cuda")
    columns = torch.where(torch.rand(n, 1, device="cuda") < 0.5, columns.flip(1), columns)
    padded = nn.functional.pad(images, [SHIFT] * 4)
    return padded[torch.arange(n, device="cuda")[:, None, None], rows[:, :, None], columns[:, None, :]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("folder", nargs="?", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    args = parser.parse_args()
    torch.manual_seed(1)
    torch.backends.cudnn.benchmark = True
    (images, labels), (test_images, test_labels) = read(args.folder, "train"), read(args.folder, "t10k")
    mean, std = images.mean(), images.std()

    net = resnet(18, 32)
    net.conv1 = nn.Conv2d(1, 64, 3, padding=1, bias=False)
    net.to("cuda", memory_format=torch.channels_last)  # type: ignore[call-overload, unused-ignore]
    forward = torch.compile(net, mode="reduce-overhead", dynamic=False) if args.compile else net
    opt = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9, nesterov=True, weight_decay=5e-4, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(opt, EPOCHS * math.ceil(len(labels) / BATCH))

    def batches(x: torch.Tensor, y: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        return zip(torch.split(((x - mean) / std)[:, None], BATCH), torch.split(y, BATCH), strict=True)

    for epoch in range(EPOCHS):
        start, order = time.perf_counter(), torch.randperm(len(labels), device="cuda")
        net.train()
        for x, y in batches(augmented(images[order]), labels[order]):
            opt.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                loss = nn.functional.cross_entropy(forward(x), y)
            torch.autograd.backward(loss)
            opt.step()
            schedule.step()
        net.eval()
        with torch.no_grad(), torch.autocast("cuda", torch.bfloat16):
            right = torch.cat([net(x).argmax(1) == y for x, y in batches(test_images, test_labels)])
        print(f"epoch {epoch + 1}: test accuracy {right.float().mean():.4f}, {time.perf_counter() - start:.2f} s", flush=True)


if __name__ == "__main__":
    main()
