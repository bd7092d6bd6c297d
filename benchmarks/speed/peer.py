"""The same work in plain PyTorch and timm. Its weights are random, which costs the same and needs no download."""

from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

from benchmarks.speed.timing import CLASSES, answer, seconds

_MODELS: dict[str, dict[str, Any]] = {
    "resnet50": {"model_name": "resnet50"},
    "dinov2_small": {"model_name": "vit_small_patch14_dinov2", "img_size": 224},
}
_BATCH = 16
_PEAK_SIDE = 2048


def _layout(tuned: bool) -> torch.memory_format:
    return torch.channels_last if tuned else torch.contiguous_format


def _autocast(tuned: bool) -> torch.autocast:
    """bfloat16 only where the processor has it, since emulating it is far slower than float32."""
    return torch.autocast("cpu", torch.bfloat16, enabled=tuned and torch.cpu._is_avx512_bf16_supported())


def peak(tuned: bool) -> dict[str, float]:
    a = torch.randn(_PEAK_SIDE, _PEAK_SIDE)
    with _autocast(tuned):
        return {"gflops": 2e-9 * _PEAK_SIDE**3 / seconds(lambda: a @ a, 5)}


def _load(path: str | Path) -> torch.Tensor:
    with Image.open(path) as image:
        crop = image.convert("RGB").resize((256, 256), Image.Resampling.BILINEAR).crop((16, 16, 240, 240))
    return (torch.from_numpy(np.array(crop)).permute(2, 0, 1) - 116.0) / 58.0


def _extract(model: nn.Module, paths: list[Any], tuned: bool) -> torch.Tensor:
    batches = (torch.stack([_load(path) for path in paths[i : i + _BATCH]]) for i in range(0, len(paths), _BATCH))
    with torch.no_grad(), _autocast(tuned):
        return torch.cat([model(batch.contiguous(memory_format=_layout(tuned))) for batch in batches]).float()


def _trunk(backbone: str, tuned: bool) -> nn.Module:
    return timm.create_model(**_MODELS[backbone], num_classes=0).eval().to(memory_format=_layout(tuned))


def features(backbone: str, paths: list[str], tuned: bool) -> dict[str, float]:
    model = _trunk(backbone, tuned)
    _extract(model, paths[:_BATCH], tuned)
    return {"seconds": seconds(lambda: _extract(model, paths, tuned))}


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


def alexnet_step(batch_size: int, tuned: bool) -> dict[str, float]:
    trunk, head = _alexnet().to(memory_format=_layout(tuned)), nn.Sequential(nn.Dropout(), nn.Linear(4096, CLASSES))
    optimizer = torch.optim.SGD([*trunk.parameters(), *head.parameters()], 1e-4, 0.9, weight_decay=5e-4)
    images = torch.randn(2 * batch_size, 3, 224, 224).contiguous(memory_format=_layout(tuned))
    labels = torch.randint(CLASSES, (batch_size,))

    def step() -> None:
        with _autocast(tuned):
            fc7 = trunk(images)
            fc8 = head(fc7).float()
        entropy = torch.distributions.Categorical(logits=fc8[batch_size:]).entropy().mean()
        loss = functional.cross_entropy(fc8[:batch_size], labels) + entropy
        optimizer.zero_grad()
        (loss + _coral_and_mmd(fc7.float()) + _coral_and_mmd(fc8)).backward()
        optimizer.step()

    step()
    return {"seconds": seconds(step)}


def cold_run(source: str, target: str, tuned: bool) -> dict[str, float]:
    """Extraction and a linear head, without any adaptation."""
    paths = [sorted(Path(folder).rglob("*.jpg")) for folder in (source, target)]
    model = _trunk("resnet50", tuned)
    xs, xt = (_extract(model, each, tuned) for each in paths)
    names, indices = np.unique([path.parent.name for path in paths[0]], return_inverse=True)
    labels, head = torch.from_numpy(indices), nn.Linear(xs.shape[1], len(names))
    optimizer = torch.optim.SGD(head.parameters(), 0.01, 0.9)
    for rows in torch.randint(len(xs), (500, 128)):
        optimizer.zero_grad()
        functional.cross_entropy(head(xs[rows]), labels[rows]).backward()
        optimizer.step()
    head(xt).argmax(dim=1)
    return {}


if __name__ == "__main__":
    answer(peak, features, alexnet_step, cold_run)
