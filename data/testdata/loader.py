"""Times PyTorch's loader as BenchmarkImageFolder does Spool's: loader.py FOLDER WORKERS.

If the folder is not there, it is filled with JPEG files of ImageNet's usual size.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision import datasets, transforms


def fill(folder: Path) -> None:
    """Writes noise of every scale, which compresses about as photographs do."""
    rng = np.random.default_rng(1)
    (folder / "noise").mkdir(parents=True)
    for i in range(1024):
        pixels = np.zeros((375, 500, 3))
        for cell in (1, 2, 4, 16, 64):
            layer = Image.fromarray(rng.integers(256, size=(375 // cell, 500 // cell, 3), dtype=np.uint8))
            pixels += (np.asarray(layer.resize((500, 375))) - 128.0) * 0.25 * cell**0.25
        picture = Image.fromarray((pixels + 128).clip(0, 255).astype(np.uint8))
        picture.save(folder / "noise" / f"{i}.jpg", quality=90, subsampling=2 * (i % 2))


def main() -> None:
    folder, workers = Path(sys.argv[1]), int(sys.argv[2])
    if not folder.exists():
        fill(folder)
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    steps.append(transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    images = datasets.ImageFolder(folder, transforms.Compose(steps))
    torch.set_num_threads(1)
    loader = torch.utils.data.DataLoader(images, 64, shuffle=True, num_workers=workers, persistent_workers=workers > 0)
    for _ in range(3):
        start, processor = time.perf_counter(), time.process_time()
        for _ in loader:
            pass
        rate, each = len(images) / (time.perf_counter() - start), (time.process_time() - processor) / len(images)
        print(f"{rate:.0f} images/s; {each * 1e3:.2f} ms of this process's time an image")


if __name__ == "__main__":
    main()
