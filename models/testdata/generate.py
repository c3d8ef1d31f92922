"""The twin of BenchmarkGenerate: generate.py cpu|cuda. Where transformers is missing, plain PyTorch stands in."""

import importlib.util
import sys
import time
from collections.abc import Callable

import torch
from torch import nn

DEVICE = sys.argv[1]
DTYPE = torch.float32 if DEVICE == "cpu" else torch.bfloat16
PROMPT = torch.zeros(1, 16, dtype=torch.long, device=DEVICE)
TOKENS, WIDTH, HEADS = 128, 768, 12


def with_transformers() -> Callable[[], object]:
    import transformers

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).to(DEVICE, DTYPE).eval()
    mask = torch.ones_like(PROMPT)
    return lambda: model.generate(PROMPT, attention_mask=mask, max_new_tokens=TOKENS, eos_token_id=None, pad_token_id=1)


def plain() -> Callable[[], object]:
    def block() -> nn.ModuleList:
        mlp = [nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU("tanh"), nn.Linear(4 * WIDTH, WIDTH)]
        qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        return nn.ModuleList([qkv, nn.Linear(WIDTH, WIDTH), nn.Sequential(*mlp)]).to(DTYPE)

    with torch.device(DEVICE):
        tokens, places = nn.Embedding(50257, WIDTH, dtype=DTYPE), nn.Embedding(1024, WIDTH, dtype=DTYPE)
        blocks, norm = [block() for _ in range(12)], nn.LayerNorm(WIDTH, dtype=DTYPE)

    def generate() -> None:
        ids, used = PROMPT, 0
        cache: dict[int, torch.Tensor] = {}
        for _ in range(TOKENS):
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


peer = with_transformers if importlib.util.find_spec("transformers") else plain
with torch.inference_mode():
    run = peer()
    run()
    start, cpu = time.perf_counter(), time.process_time()
    for _ in range(3):
        run()
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
print(f"{peer.__name__}: {3 * TOKENS / seconds:.1f} tokens/s, {cpu / 3 / TOKENS * 1000:.1f} ms of CPU time a token")
