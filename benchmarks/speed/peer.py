"""The same work in PyTorch and transformers. But for SigLIP's, its weights are random, which costs the same."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from benchmarks.speed.timing import CLASSES, WARM_UP, answer, load, seconds, timed_features

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_SIGLIP2 = "google/siglip2-base-patch16-224"
_BATCH = 256 if DEVICE == "cuda" else 16


def _layout(tuned: bool) -> torch.memory_format:
    return torch.channels_last if tuned else torch.contiguous_format


def _precision(tuned: bool) -> torch.dtype:
    """bfloat16 only where the processor has it, since emulating it is slower than float32."""
    if tuned and DEVICE == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability() >= (8, 0) else torch.float16
    return torch.bfloat16 if tuned and torch.cpu._is_avx512_bf16_supported() else torch.float32


@torch.inference_mode()
def _extract(model: Any, paths: list[Any], tuned: bool) -> torch.Tensor:
    found = []
    for start in range(0, len(paths), _BATCH):
        pixels = torch.from_numpy(np.stack([load(path) for path in paths[start : start + _BATCH]])).to(DEVICE)
        x = (pixels.permute(0, 3, 1, 2) / 127.5 - 1).to(model.dtype).contiguous(memory_format=_layout(tuned))
        found.append(model(x).pooler_output.flatten(1).float().cpu())
    return torch.cat(found)


def trunk(backbone: str, tuned: bool, weights: str = "") -> nn.Module:
    import transformers as t

    torch.manual_seed(0)
    if backbone == "siglip2_base":
        tower = t.SiglipVisionModel
        model = tower(t.SiglipVisionConfig()) if weights == "none" else tower.from_pretrained(_SIGLIP2)
    elif backbone == "dinov2_small":
        model = t.Dinov2Model(t.Dinov2Config(hidden_size=384, num_attention_heads=6))
    else:
        model = t.ResNetModel({"resnet50": t.ResNetConfig}[backbone]())
    return model.eval().to(DEVICE, _precision(tuned)).to(memory_format=_layout(tuned))


def features(backbone: str, paths: list[str], tuned: bool, weights: str = "", out: str = "") -> dict[str, float]:
    model = trunk(backbone, tuned, weights)
    return timed_features(
        lambda some: _extract(model, some, tuned), paths, out, _BATCH if DEVICE == "cuda" else WARM_UP
    )


def _alexnet() -> nn.Sequential:
    """Up to fc7."""

    def conv(inputs: int, outputs: int, size: int, groups: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, size, padding="same", groups=groups), nn.ReLU()]

    def pool() -> list[nn.Module]:
        return [nn.LocalResponseNorm(5), nn.MaxPool2d(3, 2)]

    return nn.Sequential(
        *(nn.Conv2d(3, 96, 11, 4), nn.ReLU(), *pool(), *conv(96, 256, 5, 2), *pool()),
        *(*conv(256, 384, 3, 1), *conv(384, 384, 3, 2), *conv(384, 256, 3, 2), nn.MaxPool2d(3, 2, ceil_mode=True)),
        *(nn.Flatten(), nn.Linear(9216, 4096), nn.ReLU(), nn.Dropout(), nn.Linear(4096, 4096), nn.ReLU()),
    )


def _coral_and_mmd(both: torch.Tensor) -> torch.Tensor:
    source, target = both.chunk(2)
    distances = torch.cdist(both, both).square()
    kernel = sum(torch.exp(-distances / (scale * distances.mean().detach())) for scale in (0.25, 0.5, 1, 2, 4)) / 5
    signs = torch.tensor([1.0, -1.0]).repeat_interleave(len(source)) / len(source)
    return (source.T.cov() - target.T.cov()).square().mean() / 4 + signs @ kernel @ signs


def alexnet_step(batch_size: int, tuned: bool, repeats: int = 1) -> dict[str, float]:
    trunk, head = _alexnet().to(memory_format=_layout(tuned)), nn.Sequential(nn.Dropout(), nn.Linear(4096, CLASSES))
    optimizer = torch.optim.SGD([*trunk.parameters(), *head.parameters()], 1e-4, 0.9, weight_decay=5e-4)
    images = torch.randn(2 * batch_size, 3, 224, 224).contiguous(memory_format=_layout(tuned))
    labels = torch.randint(CLASSES, (batch_size,))

    def step() -> None:
        with torch.autocast(DEVICE, _precision(tuned), enabled=_precision(tuned) != torch.float32):
            fc7 = trunk(images)
            fc8 = head(fc7).float()
        entropy = torch.distributions.Categorical(logits=fc8[batch_size:]).entropy().mean()
        loss = functional.cross_entropy(fc8[:batch_size], labels) + entropy
        optimizer.zero_grad()
        (loss + _coral_and_mmd(fc7.float()) + _coral_and_mmd(fc8)).backward()
        optimizer.step()
        loss.item()  # Waits for the device.

    step()
    return {"seconds": seconds(step, repeats)}


if __name__ == "__main__":
    if DEVICE == "cuda":
        torch.set_default_device(DEVICE)
    answer(features, alexnet_step)
