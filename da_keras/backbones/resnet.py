"""ResNet v1.5 (He et al., 2016), with timm's layer names so that its checkpoints load."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np
from keras import KerasTensor, layers


def _conv_bn(x: KerasTensor, filters: int, size: int, stride: int, conv: str, bn: str) -> KerasTensor:
    # PyTorch pads evenly, which "same" does only at stride 1.
    if stride > 1 and size > 1:
        x = layers.ZeroPadding2D(size // 2)(x)
    padding = "same" if stride == 1 else "valid"
    x = layers.Conv2D(filters, size, stride, padding, use_bias=False, kernel_initializer="he_normal", name=conv)(x)
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, synchronized=True, name=bn)(x)


def _block(x: KerasTensor, width: int, stride: int, bottleneck: bool, name: str) -> KerasTensor:
    plan = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)] if bottleneck else [(width, 3, stride), (width, 3, 1)]
    y = x
    for i, (filters, size, step) in enumerate(plan, start=1):
        y = _conv_bn(y, filters, size, step, f"{name}-conv{i}", f"{name}-bn{i}")
        if i < len(plan):
            y = layers.ReLU()(y)
    if stride > 1 or x.shape[-1] != y.shape[-1]:
        x = _conv_bn(x, y.shape[-1], 1, stride, f"{name}-downsample-0", f"{name}-downsample-1")
    return layers.ReLU(name=name)(layers.Add()([x, y]))


def build(x: KerasTensor, *, depths: Sequence[int], bottleneck: bool) -> KerasTensor:
    """Maps normalised images `[N, S, S, 3]` to pooled features `[N, 512 or 2048]`."""
    x = layers.ReLU()(_conv_bn(x, 64, 7, 2, "conv1", "bn1"))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for stage, depth in enumerate(depths):
        for i in range(depth):
            stride = 2 if stage > 0 and i == 0 else 1
            x = _block(x, 64 * 2**stage, stride, bottleneck, f"layer{stage + 1}-{i}")
    return layers.GlobalAveragePooling2D()(x)


def convert(layer: keras.Layer, state: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """Returns the layer's weights from a timm checkpoint."""
    prefix = layer.name.replace("-", ".")
    if isinstance(layer, layers.Conv2D):
        return [state[f"{prefix}.weight"].transpose(2, 3, 1, 0)]
    return [state[f"{prefix}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")]
