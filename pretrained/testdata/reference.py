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
import transformers
from huggingface_hub import try_to_load_from_cache
from PIL import Image
from safetensors.torch import load_file, save_file

HERE = Path(__file__).parent
TOKENIZERS = HERE.parent.parent / "tokenizer" / "testdata"
TEXTS: list[str] = json.loads((TOKENIZERS / "texts.json").read_text())
Tensors = dict[str, torch.Tensor]
hf: Any = transformers  # whose configurations take more than their types say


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


def settings(name: str, file: str) -> Any:
    """Returns one of a model's JSON files, or None."""
    path = Path(name, file) if Path(name).is_dir() else try_to_load_from_cache(name, file)
    return json.loads(Path(path).read_text()) if isinstance(path, str | Path) and Path(path).exists() else None


def classify(name: str, kind: str | None) -> tuple[Any, Tensors]:
    pictures = [picture(301, 433), picture(57, 40)]
    if kind is None:
        model = timm.create_model(("local-dir:" if Path(name).is_dir() else "hf-hub:") + name, pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        pixels = torch.stack([transform(p) for p in pictures])
        return model, {"pixels": pixels, "out": model(pixels)}
    model = hf.AutoModelForImageClassification.from_pretrained(name, dtype=torch.float32).eval()
    processor: Any = hf.ViTImageProcessorPil if kind == "vit" else hf.ConvNextImageProcessorPil
    pixels = processor.from_pretrained(name)(pictures, return_tensors="pt").pixel_values
    return model, {"pixels": pixels, "out": model(pixels).logits}


def embed(name: str, tokenizer: Any) -> tuple[Any, Tensors]:
    """Pools by the mean, as all the embedders that are compared do."""
    model = hf.AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    limit = (settings(name, "sentence_bert_config.json") or {}).get("max_seq_length")
    texts = [*TEXTS[:3], " ".join(TEXTS)]
    batch = tokenizer(texts, padding=True, truncation=True, max_length=limit, return_tensors="pt")
    mask = batch.attention_mask[..., None]
    out = (model(**batch)[0] * mask).sum(1) / mask.sum(1)
    if any(module["type"].endswith("Normalize") for module in settings(name, "modules.json")):
        out = torch.nn.functional.normalize(out)
    return model, {"out": out, "vectors": out.clone()}


def read(name: str, head: str, tokenizer: Any) -> tuple[Any, Tensors]:
    model = getattr(hf, head).from_pretrained(name, dtype=torch.float32).eval()
    if model.can_generate():
        ids = torch.tensor([tokenizer(TEXTS[0]).input_ids[:12]])
        generated = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=16, do_sample=False)
        return model, {"out": model(ids).logits, "generated": generated}
    batch = tokenizer(TEXTS[:3], TEXTS[4:7], padding=True, truncation=True, return_tensors="pt")
    result = model(**batch)
    out = torch.stack(result[:2], 2) if "Question" in head else result[0]
    return model, {"out": out * batch.attention_mask[..., None] if out.dim() == 3 else out}


def record(name: str, with_gradient: bool) -> Tensors:
    """Returns a model's inputs and outputs. The gradient is of the outputs' sines, summed."""
    config = settings(name, "config.json")
    if (kind := config.get("model_type")) in (None, "vit", "resnet", "convnext"):
        model, want = classify(name, kind)
    else:
        # Given SmolLM2's tokenizer_class, AutoTokenizer 5 drops the splitting of digits that its file asks for.
        tokenizer = (hf.TokenizersBackend if kind == "llama" else hf.AutoTokenizer).from_pretrained(name)
        embeds = settings(name, "modules.json") is not None
        model, want = embed(name, tokenizer) if embeds else read(name, config["architectures"][0], tokenizer)
        if not with_gradient:
            want |= {f"tokens{i}": torch.tensor([-1, *tokenizer(text).input_ids]) for i, text in enumerate(TEXTS)}
    if with_gradient:
        want["out"].sin().sum().backward()  # type: ignore[no-untyped-call, unused-ignore]
        squares = [p.grad.double().square().sum() for p in model.parameters() if p.grad is not None]
        want["gradient_norm"] = torch.stack(squares).sum().sqrt()
    return {key: x.detach().contiguous() for key, x in want.items()}


def tiny() -> dict[str, Any]:
    encoder = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
    text = encoder | {"vocab_size": 400, "max_position_embeddings": 32}
    llama = text | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "rms_norm_eps": 0.01}
    bert = text | {"vocab_size": 250, "layer_norm_eps": 0.01, "max_position_embeddings": 16}
    gpt2 = {"vocab_size": 400, "n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 32, "eos_token_id": 0}
    rope = {"rope_theta": 500.0, "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    linear = {"rope_theta": 100.0, "rope_type": "linear", "factor": 2.0}
    distil = {
        "vocab_size": 250,
        "dim": 16,
        "n_layers": 2,
        "n_heads": 2,
        "hidden_dim": 24,
        "max_position_embeddings": 16,
    }
    roberta = bert | {"max_position_embeddings": 17, "type_vocab_size": 1, "pad_token_id": 0, "hidden_act": "relu"}
    stages = {"depths": [1, 1, 2, 1], "hidden_sizes": [8, 16, 24, 32], "layer_norm_eps": 0.01}
    resnet = {"depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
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
        "distilbert_classifier": hf.DistilBertForSequenceClassification(hf.DistilBertConfig(**distil)),
        "distilbert_masked": hf.DistilBertForMaskedLM(hf.DistilBertConfig(**distil)),
        "roberta_classifier": hf.RobertaForSequenceClassification(hf.RobertaConfig(**roberta)),
        "roberta_tagger": hf.XLMRobertaForTokenClassification(hf.XLMRobertaConfig(**roberta)),
        "roberta_masked": hf.RobertaForMaskedLM(hf.RobertaConfig(**roberta)),
        "mpnet": hf.MPNetModel(hf.MPNetConfig(**bert | {"max_position_embeddings": 102})),
        "resnet": hf.ResNetForImageClassification(hf.ResNetConfig(**resnet)),
        "convnext": hf.ConvNextForImageClassification(hf.ConvNextConfig(**stages)),
        "vit": hf.ViTForImageClassification(hf.ViTConfig(**encoder, image_size=24, patch_size=8, num_labels=3)),
        "vit_tiny_patch16_224": {"embed_dim": 16, "depth": 2, "num_heads": 2, "img_size": 33},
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
    embeds = name in ("bert", "mpnet")
    family = "bert" if "bert" in name or embeds else "llama3" if name.startswith("qwen") else "gpt2"
    if name in ("vit", "resnet", "convnext"):
        size = {"height": 24, "width": 24} if name == "vit" else {"shortest_edge": 33}
        (folder / "preprocessor_config.json").write_text(json.dumps({"size": size}))
    elif not isinstance(model, dict):
        inputs = ["input_ids", "attention_mask"] + ["token_type_ids"] * name.startswith("bert")
        tokenizer = {"tokenizer_class": "BertTokenizer" if family == "bert" else "TokenizersBackend"}
        limits = {"model_max_length": 100 if name == "mpnet" else 16, "model_input_names": inputs}
        (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer | limits))
    if embeds:
        modules = [{"path": kind, "type": f"sentence_transformers.models.{kind}"} for kind in ("Pooling", "Normalize")]
        (folder / "modules.json").write_text(json.dumps(modules))
        (folder / "Pooling").mkdir()
        (folder / "Pooling" / "config.json").write_text('{"pooling_mode_mean_tokens": true}')
    files = {p.relative_to(folder).as_posix(): json.loads(p.read_text()) for p in folder.rglob("*.json")}
    (folder / "tokenizer.json").write_bytes((TOKENIZERS / family / "tokenizer.json").read_bytes())
    shapes = {key: list(x.shape) for key, x in state.items() if x.is_floating_point()}
    save_file(state | {key: made_up(key, shape) for key, shape in shapes.items()}, folder / "model.safetensors")
    description = json.dumps(
        {"Files": files, "Tokenizer": family, "Shapes": shapes}, separators=(",", ":"), sort_keys=True
    )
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
