"""Records what transformers and timm compute.

reference.py                 rewrites tiny/, for small configurations with made-up weights
reference.py OUT MODEL...    writes OUT/N.safetensors for the Nth model, a folder or a name in the cache
"""

import json
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers as hf
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file, save_file

HERE = Path(__file__).parent
TOKENIZERS = HERE.parent.parent / "tokenizer" / "testdata"
TEXTS: list[str] = json.loads((TOKENIZERS / "texts.json").read_text())
Tensors = dict[str, torch.Tensor]


def noise(name: str, n: int) -> Any:
    """Returns values from -1 to 1, as the Go tests do."""
    x = (np.arange(n, dtype=np.uint32) + np.uint32(zlib.crc32(name.encode()))) * np.uint32(2654435761)
    x = (x ^ (x >> np.uint32(15))) * np.uint32(2246822519)
    return (x >> np.uint32(8)) / 2.0**23 - 1


def made_up(name: str, shape: list[int]) -> torch.Tensor:
    x = noise(name, int(np.prod(shape)))
    if len(shape) > 1:
        x = x * np.sqrt(4 * shape[0] / x.size)
    else:
        x = x / 4 + name.endswith(("weight", "running_var"))
    return torch.tensor(x.reshape(shape), dtype=torch.float32)


def picture(height: int, width: int) -> Any:
    y, x, c = np.mgrid[:height, :width, :3]
    return Image.fromarray(((x * (c + 1) + y * y // 37 + (x // 9 + y // 7) % 2 * 90) % 256).astype(np.uint8))


def record(name: str, with_gradient: bool) -> Tensors:
    """Returns a model's inputs and outputs. The gradient is of the outputs' sines, summed."""
    local = Path(name).is_dir()
    config = json.loads(Path(f"{name}/config.json" if local else hf_hub_download(name, "config.json")).read_text())
    kind, want = config.get("model_type"), {}
    pictures = [picture(301, 433), picture(57, 40)]
    if kind is None:
        model = timm.create_model(("local-dir:" if local else "hf-hub:") + name, pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        want["pixels"] = torch.stack([transform(p) for p in pictures])
        out = model(want["pixels"])
    else:
        head = (config.get("architectures") or ["ViTForImageClassification"])[0]
        model = getattr(hf, head).from_pretrained(name, dtype=torch.float32).eval()
    if kind == "vit":
        want["pixels"] = hf.ViTImageProcessorPil.from_pretrained(name)(pictures, return_tensors="pt").pixel_values
        out = model(want["pixels"]).logits
    elif kind is not None:
        tokenizer = hf.AutoTokenizer.from_pretrained(name)
        if not with_gradient:
            want |= {f"tokens{i}": torch.tensor([-1, *tokenizer(text).input_ids]) for i, text in enumerate(TEXTS)}
        if kind == "bert":
            pairs = [] if head == "BertModel" else [TEXTS[4:7]]
            batch = tokenizer(TEXTS[:3], *pairs, padding=True, truncation=True, return_tensors="pt")
            result, mask = model(**batch), batch.attention_mask[..., None]
            if head == "BertModel":
                out = torch.nn.functional.normalize((result[0] * mask).sum(1) / mask.sum(1))
            else:
                out = torch.stack(result[:2], 2) if "Question" in head else result.logits
                out = out * mask if out.dim() == 3 else out
        else:
            ids = torch.tensor([tokenizer(TEXTS[0]).input_ids[:12]])
            out = model(ids).logits
            want["generated"] = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=16, do_sample=False)
    want["out"] = out.detach()
    if with_gradient:
        out.sin().sum().backward()
        squares = [p.grad.double().square().sum() for p in model.parameters() if p.grad is not None]
        want["gradient_norm"] = torch.stack(squares).sum().sqrt()
    return {key: x.contiguous() for key, x in want.items()}


def tiny() -> dict[str, Any]:
    encoder = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
    text = encoder | {"vocab_size": 400, "max_position_embeddings": 32}
    llama = text | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "rms_norm_eps": 0.01}
    bert = text | {"vocab_size": 250, "layer_norm_eps": 0.01, "max_position_embeddings": 16}
    gpt2 = {"vocab_size": 400, "n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 32, "eos_token_id": 0}
    rope = {"rope_theta": 500.0, "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    linear = {"rope_theta": 100.0, "rope_type": "linear", "factor": 2.0}
    return {
        "gpt2": hf.GPT2LMHeadModel(hf.GPT2Config(**gpt2, bos_token_id=0, layer_norm_epsilon=0.01)),
        "llama": hf.LlamaForCausalLM(
            hf.LlamaConfig(**llama, rope_parameters=rope | {"original_max_position_embeddings": 16}, mlp_bias=True)
        ),
        "mistral": hf.MistralForCausalLM(hf.MistralConfig(**llama, rope_parameters=linear, hidden_act="gelu")),
        "qwen2": hf.Qwen2ForCausalLM(hf.Qwen2Config(**llama, tie_word_embeddings=True)),
        "qwen3": hf.Qwen3ForCausalLM(hf.Qwen3Config(**llama, attention_bias=True)),
        "bert": hf.BertModel(hf.BertConfig(**bert)),
        "bert_classifier": hf.BertForSequenceClassification(hf.BertConfig(**bert, num_labels=3)),
        "bert_tagger": hf.BertForTokenClassification(hf.BertConfig(**bert, hidden_act="gelu_new")),
        "bert_answerer": hf.BertForQuestionAnswering(hf.BertConfig(**bert, hidden_act="relu")),
        "bert_masked": hf.BertForMaskedLM(hf.BertConfig(**bert)),
        "vit": hf.ViTForImageClassification(hf.ViTConfig(**encoder, image_size=24, patch_size=8, num_labels=3)),
        "resnet18": {},
        "mobilenetv2_050": {},
        "efficientnet_b0": {},
        "convnext_tiny": {"depths": [1, 1, 2, 1], "dims": [8, 16, 24, 32]},
    }


def write_tiny(name: str, model: Any, folder: Path) -> None:
    if isinstance(model, dict):
        recipe = {"input_size": [3, 33, 33], "crop_pct": 0.8, "interpolation": "bicubic", "crop_mode": "center"}
        config = {"architecture": name, "num_classes": 3, "model_args": model, "pretrained_cfg": recipe}
        (folder / "config.json").write_text(json.dumps(config))
        state = timm.create_model(name, num_classes=3, **model).state_dict()
    else:
        model.save_pretrained(folder)
        state = load_file(folder / "model.safetensors")
    family = "bert" if "bert" in name else "llama3" if name.startswith("qwen") else "gpt2"
    if name == "vit":
        (folder / "preprocessor_config.json").write_text('{"size": {"height": 24, "width": 24}}')
    elif not isinstance(model, dict):
        settings = {"tokenizer_class": "BertTokenizer" if family == "bert" else "TokenizersBackend"}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"model_max_length": 16}))
    if name == "bert":
        modules = [{"path": kind, "type": f"sentence_transformers.models.{kind}"} for kind in ("Pooling", "Normalize")]
        (folder / "modules.json").write_text(json.dumps(modules))
        (folder / "Pooling").mkdir()
        (folder / "Pooling" / "config.json").write_text('{"pooling_mode_mean_tokens": true}')
    files = {p.relative_to(folder).as_posix(): json.loads(p.read_text()) for p in folder.rglob("*.json")}
    (folder / "tokenizer.json").write_bytes((TOKENIZERS / family / "tokenizer.json").read_bytes())
    shapes = {key: list(x.shape) for key, x in state.items() if x.is_floating_point()}
    save_file(state | {key: made_up(key, shape) for key, shape in shapes.items()}, folder / "model.safetensors")
    description = json.dumps({"Files": files, "Tokenizer": family, "Shapes": shapes}, separators=(",", ":"), sort_keys=True)
    (HERE / "tiny" / f"{name}.json").write_text(description + "\n")
    save_file(record(str(folder), with_gradient=True), HERE / "tiny" / f"{name}.safetensors")


if len(sys.argv) > 1:
    with torch.no_grad():
        for number, source in enumerate(sys.argv[2:]):
            save_file(record(source, with_gradient=False), f"{sys.argv[1]}/{number}.safetensors")
else:
    (HERE / "tiny").mkdir(exist_ok=True)
    for case, built in tiny().items():
        with tempfile.TemporaryDirectory() as scratch:
            write_tiny(case, built, Path(scratch))
