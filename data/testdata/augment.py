"""Writes augment.npz: torchvision's results for the steps of the random transforms."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision.transforms import InterpolationMode, RandAugment, autoaugment, functional


def jitter(x: torch.Tensor, factor: float, hue: float) -> Any:
    for step in (functional.adjust_brightness, functional.adjust_contrast, functional.adjust_saturation):
        x = step(x, factor)
    return functional.adjust_hue(x, hue)


def main() -> None:
    torch.manual_seed(0)
    x, bilinear = torch.randint(20, 230, (3, 17, 22), dtype=torch.uint8), InterpolationMode.BILINEAR
    results = {
        "input": x,
        "jitter": jitter(x, 0.7, 0.2),
        "jitter floats": jitter(x / 255, 1.3, -0.4),
        "affine": functional.affine(x, 20, [3, -2], 1.2, [10, 0], bilinear),
    }
    for i, (name, (magnitudes, signed)) in enumerate(RandAugment()._augmentation_space(31, (17, 22)).items()):
        magnitude = float(magnitudes[20]) if magnitudes.ndim else 0.0
        results[f"change {i}"] = autoaugment._apply_op(x, name, -magnitude if signed else magnitude, bilinear, None)
    np.savez_compressed(Path(__file__).with_suffix(".npz"), **{name: y.numpy() for name, y in results.items()})


if __name__ == "__main__":
    main()
