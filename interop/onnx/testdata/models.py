"""Exports small models with random weights, downloads one, and writes what onnxruntime makes of them.

Usage: models.py FOLDER. Each model and exporter gets a folder laid out like
one of ONNX's own tests. The test's inputs differ in size from those that were traced.
"""

import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import huggingface_hub
import onnx
import onnxruntime
import timm
import torch
import torchvision.models as tv
import transformers as hf

Inputs = Callable[[int], dict[str, torch.Tensor]]  # from 0 for the trace, or 1 for the test


def image(size: int, name: str = "x") -> Inputs:
    return lambda more: {name: torch.randn(2 + more, 3, size, size)}


def text(*others: str) -> Inputs:
    def inputs(more: int) -> dict[str, torch.Tensor]:
        ids = torch.randint(3, 90, (2 + more, 7 + 4 * more))
        mask = torch.ones_like(ids)
        mask[1, -2:] = 0
        return {"input_ids": ids, "attention_mask": mask} | {name: ids.flip(1) for name in others}

    return inputs


class Recurrent(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = torch.nn.LSTM(8, 6, 2, batch_first=True, bidirectional=True)
        self.gru = torch.nn.GRU(12, 5, batch_first=True)

    def forward(self, x: torch.Tensor) -> Any:
        return self.gru(self.lstm(x[:, 0])[0])[0]


class Named(torch.nn.Module):
    """Passes inputs by name, and returns the first output."""

    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *xs: torch.Tensor) -> Any:
        y = self.model(*xs) if self.names == ["x"] else self.model(**dict(zip(self.names, xs, strict=True)))
        return y if isinstance(y, torch.Tensor) else next(iter(y.values()))


def transformer(kind: str, **config: Any) -> Callable[[], Any]:
    small = {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 48}
    return lambda: hf.AutoModel.from_config(hf.AutoConfig.for_model(kind, use_cache=False, **small | config))


def from_timm(name: str, **config: Any) -> Callable[[], Any]:
    return lambda: timm.create_model(name, num_classes=10, **config)


MODELS: dict[str, tuple[Callable[[], Any], Inputs]] = {
    "resnet": (lambda: tv.ResNet(tv.resnet.Bottleneck, [1, 1, 1, 1], 10, groups=2, width_per_group=4), image(64)),
    "bert": (transformer("bert"), text()),
    "gpt2": (transformer("gpt2"), text()),
    "llama": (transformer("llama", num_key_value_heads=2), text()),
    "vit": (lambda: tv.VisionTransformer(32, 8, 1, 2, 16, 32, num_classes=10), image(32)),
    "swin": (lambda: tv.SwinTransformer([4, 4], 8, [2, 1], [2, 2], [4, 4], num_classes=10), image(32)),
    "lraspp": (lambda: tv.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=3), image(64)),
    "recurrent": (Recurrent, image(8)),
    "t5": (transformer("t5", d_kv=8, d_ff=48, num_decoder_layers=1), text("decoder_input_ids")),
    "convnext": (from_timm("convnext_atto", depths=(1, 1, 1, 1)), image(64)),
    "efficientnet": (from_timm("test_efficientnet_gn", pad_type="same"), image(64)),
    "squeezenet": (lambda: tv.squeezenet1_1(num_classes=10), image(64)),
    "shufflenet": (lambda: tv.ShuffleNetV2([2, 1, 1], [8, 16, 32, 64, 64], 10), image(64)),
    "densenet": (lambda: tv.DenseNet(4, (2, 2), 8, num_classes=10), image(32)),
    "nfnet": (from_timm("test_nfnet"), image(64)),
    "mixer": (lambda: timm.models.MlpMixer(num_classes=10, img_size=32, patch_size=8, num_blocks=1, embed_dim=16), image(32)),
    "poolformer": (lambda: timm.models.MetaFormer(depths=(1, 1), dims=(8, 16), num_classes=10), image(64)),
    "deberta": (transformer("deberta-v2", relative_attention=True, position_buckets=8, pos_att_type=["p2c", "c2p"]), text()),
    "roberta": (transformer("roberta"), text()),
    "clip": (transformer("clip_text_model", bos_token_id=1, eos_token_id=2), text()),
    "dinov2": (transformer("dinov2", image_size=28, patch_size=7), image(42, "pixel_values")),
    "segformer": (lambda: hf.SegformerForSemanticSegmentation(hf.SegformerConfig(depths=[1] * 4)), image(64, "pixel_values")),
}


def write(folder: Path, name: str, dynamo: bool) -> None:
    torch.manual_seed(0)
    build, inputs = MODELS[name]
    traced, tested = inputs(0), inputs(1)
    model = Named(build(), list(traced)).eval()
    for p in model.parameters():  # some start as zeros, which would hide the layers before them
        p.data += 0.02 * torch.randn_like(p)
    axes = {k: {i: f"size{i}" for i, n in enumerate(x.shape) if n != tested[k].shape[i]} for k, x in traced.items()}
    shapes = (tuple(dict.fromkeys(a, torch.export.Dim.AUTO) for a in axes.values()),)
    fold = name != "resnet"  # which keeps its BatchNorm layers
    newer: dict[str, Any] = {"dynamic_shapes": shapes, "optimize": fold}
    older: dict[str, Any] = {"dynamic_axes": axes, "opset_version": 17, "do_constant_folding": fold}
    folder.mkdir(parents=True)
    path = folder / "model.onnx"
    options = newer if dynamo else older
    torch.onnx.export(model, tuple(traced.values()), path, input_names=list(traced), dynamo=dynamo, verbose=False, **options)
    record(path, tested)


def record(path: Path, inputs: dict[str, torch.Tensor]) -> None:
    session = onnxruntime.InferenceSession(path)
    feed = {}
    for port in session.get_inputs():
        sizes = tuple(slice(n if isinstance(n, int) else None) for n in port.shape)  # an exporter may fix a size
        feed[port.name] = inputs[port.name][sizes].numpy()
    data = path.with_name("test_data_set_0")
    data.mkdir()
    for kind, arrays in ("input", feed.values()), ("output", session.run(None, feed)):
        for i, array in enumerate(arrays):
            onnx.save_tensor(onnx.numpy_helper.from_array(array), data / f"{kind}_{i}.pb")


def download(folder: Path) -> None:
    name = "Xenova/all-MiniLM-L6-v2"
    try:
        source = huggingface_hub.hf_hub_download(name, "onnx/model.onnx")
    except OSError as error:
        print(f"not checked: {name} could not be downloaded: {error}")
        return
    folder.mkdir(parents=True)
    path = Path(shutil.copy(source, folder))
    inputs = text()(1)
    record(path, inputs | {"token_type_ids": inputs["input_ids"] % 2})


def main() -> None:
    root = Path(sys.argv[1])
    torch.set_num_threads(1)
    with ProcessPoolExecutor(2) as pool:
        jobs = [pool.submit(download, root / "minilm")]
        for name in MODELS:
            jobs.append(pool.submit(write, root / f"{name}_script", name, False))
            if name not in ("t5", "recurrent"):  # which that exporter fails on
                jobs.append(pool.submit(write, root / f"{name}_dynamo", name, True))
        for job in jobs:
            job.result()


if __name__ == "__main__":
    main()
