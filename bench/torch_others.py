"""The twins of the networks in others.go."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch_networks import Func, Network

HEAD = 128


def residual(*layers: nn.Module) -> nn.Module:
    return Func(lambda x, body: x + body(x), nn.Sequential(*layers))


class RootMeanSquare(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * self.weight


class RotaryAttention(nn.Module):
    def __init__(self, width: int, length: int) -> None:
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(width, width // n, bias=False) for n in (1, 4, 4, 1))
        angles = torch.outer(torch.arange(length), 1e4 ** -(torch.arange(HEAD) % (HEAD // 2) / (HEAD // 2)))
        self.cos, self.sin = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())

    def rotate(self, h: Tensor) -> Tensor:
        first, second = h.chunk(2, -1)
        return h * self.cos + torch.cat([-second, first], -1) * self.sin

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (torch.unflatten(project(x), 2, (-1, HEAD)).transpose(1, 2) for project in (self.q, self.k, self.v))
        y = functional.scaled_dot_product_attention(self.rotate(q), self.rotate(k), v, is_causal=True, enable_gqa=True)
        result: Tensor = self.out(y.transpose(1, 2).flatten(2))
        return result


def llama() -> nn.Module:
    width, hidden, length, vocabulary = 1024, 2816, 512, 8000
    layers: list[nn.Module] = [nn.Embedding(vocabulary, width)]
    for _ in range(4):
        linears = (nn.Linear(*sizes, bias=False) for sizes in ((width, hidden), (width, hidden), (hidden, width)))
        feed = Func(lambda x, gate, up, down: down(functional.silu(gate(x)) * up(x)), *linears)
        layers += [residual(RootMeanSquare(width), part) for part in (RotaryAttention(width, length), feed)]
    return nn.Sequential(*layers, RootMeanSquare(width), nn.Flatten(0, 1), nn.Linear(width, vocabulary, bias=False))


def resnext() -> nn.Module:
    # Imported here so that the start workload does not pay for it.
    from torchvision.models import resnet  # type: ignore[import-untyped, unused-ignore]

    net: nn.Module = resnet.ResNet(resnet.Bottleneck, [2, 2, 2, 2], groups=32, width_per_group=4)
    return net


def denoiser() -> nn.Module:
    def wide(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
        return nn.Conv2d(inputs, outputs, 3, stride, 1)

    def block(c: int) -> nn.Module:
        return residual(nn.GroupNorm(32, c), nn.SiLU(), wide(c, c), nn.GroupNorm(32, c), nn.SiLU(), wide(c, c))

    attend = nn.TransformerEncoderLayer(384, 8, 1536, batch_first=True)
    inner = Func(lambda x, layer: layer(x.flatten(2).transpose(1, 2)).transpose(1, 2).reshape(x.shape), attend)
    for c in 192, 96:
        down = nn.Sequential(wide(c, 2 * c, 2), block(2 * c), inner, nn.Upsample(scale_factor=2))
        up = nn.Sequential(wide(3 * c, c), block(c))
        inner = Func(lambda x, below, merge: merge(torch.cat([x, below(x)], 1)), down, up)
    return nn.Sequential(wide(3, 96), inner, wide(96, 8))


def critic_loss(images: Tensor, generator: nn.Module, score: nn.Module) -> Tensor:
    noise = images[:, 0, 0].reshape(-1, 64, 1, 1)
    fake = generator(noise)
    between = torch.addcmul(images, fake - images, noise[:, :1].sigmoid()).requires_grad_()
    (slope,) = torch.autograd.grad(score(between).sum(), between, create_graph=True)
    loss: Tensor = score(fake).mean() - score(images).mean()
    return loss + 10 * (slope.square().sum((1, 2, 3)).sqrt() - 1).square().mean()


def wgan() -> nn.Module:
    generator = nn.Sequential(nn.ConvTranspose2d(64, 512, 4), nn.BatchNorm2d(512), nn.ReLU(True))
    score = nn.Sequential(nn.Conv2d(3, 64, 4, 2, 1), nn.LeakyReLU(0.2))
    for c in 64, 128, 256:
        up = nn.ConvTranspose2d(32768 // c, 16384 // c, 4, 2, 1)
        generator.extend([up, nn.BatchNorm2d(16384 // c), nn.ReLU(True)])
        score.extend([nn.Conv2d(c, 2 * c, 4, 2, 1), nn.GroupNorm(1, 2 * c), nn.LeakyReLU(0.2)])
    generator.extend([nn.ConvTranspose2d(64, 3, 4, 2, 1), nn.Tanh()]).requires_grad_(False)
    return Func(critic_loss, generator, score.append(nn.Conv2d(512, 1, 4)))


def deep(recompute: bool) -> nn.Module:
    layers: list[nn.Module] = []
    for _ in range(24):
        block = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True, norm_first=True)
        layers.append(Func(lambda x, f: checkpoint(f, x, use_reentrant=False), block) if recompute else block)
    return nn.Sequential(nn.Embedding(256, 256), *layers, nn.LayerNorm(256), nn.Flatten(0, 1), nn.Linear(256, 256))


OTHERS = {
    "llama": Network(llama, (1, 512), (32, 512), 8000, "token"),
    "resnext": Network(resnext, (4, 3, 224, 224), (128, 3, 224, 224)),
    "denoiser": Network(denoiser, (1, 3, 64, 64), (64, 3, 64, 64), 8, "pixel"),
    "wgan": Network(wgan, (8, 3, 64, 64), (64, 3, 64, 64), labels="none"),
    "deep": Network(lambda: deep(False), (4, 256), (128, 256), 256, "token"),
    "recomputed": Network(lambda: deep(True), (4, 256), (128, 256), 256, "token"),
}
