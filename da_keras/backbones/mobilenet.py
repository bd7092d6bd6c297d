"""MobileNetV2 (Sandler et al., 2018), with timm's layer names so that its checkpoints load."""

from collections.abc import Mapping

import keras
import numpy as np
from keras import KerasTensor, layers

from da_keras.backbones import resnet

# The channels, blocks and first stride of each stage after the first.
_STAGES = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
_EXPANSION = 6


def _norm(x: KerasTensor, name: str, relu: bool = True) -> KerasTensor:
    x = layers.BatchNormalization(momentum=0.9, epsilon=1e-5, synchronized=True, name=name)(x)
    return layers.ReLU(6.0)(x) if relu else x


def _conv(x: KerasTensor, filters: int, name: str, size: int = 1, stride: int = 1) -> KerasTensor:
    return layers.Conv2D(filters, size, stride, use_bias=False, kernel_initializer="he_normal", name=name)(x)


def _depthwise(x: KerasTensor, stride: int, name: str) -> KerasTensor:
    # PyTorch pads evenly, which "same" does only at stride 1.
    x, padding = (x, "same") if stride == 1 else (layers.ZeroPadding2D(1)(x), "valid")
    return layers.DepthwiseConv2D(3, stride, padding, use_bias=False, name=name)(x)


def _block(x: KerasTensor, filters: int, stride: int, name: str) -> KerasTensor:
    y = _norm(_conv(x, _EXPANSION * x.shape[-1], f"{name}-conv_pw"), f"{name}-bn1")
    y = _norm(_depthwise(y, stride, f"{name}-conv_dw"), f"{name}-bn2")
    y = _norm(_conv(y, filters, f"{name}-conv_pwl"), f"{name}-bn3", relu=False)
    return layers.Add(name=name)([x, y]) if x.shape == y.shape else y


def build(x: KerasTensor) -> KerasTensor:
    """Maps normalised images `[N, S, S, 3]` to pooled features `[N, 1280]`."""
    x = _norm(_conv(layers.ZeroPadding2D(1)(x), 32, "conv_stem", 3, 2), "bn1")
    x = _norm(_depthwise(x, 1, "blocks-0-0-conv_dw"), "blocks-0-0-bn1")
    x = _norm(_conv(x, 16, "blocks-0-0-conv_pw"), "blocks-0-0-bn2", relu=False)
    for stage, (filters, count, stride) in enumerate(_STAGES, start=1):
        for i in range(count):
            x = _block(x, filters, 1 if i else stride, f"blocks-{stage}-{i}")
    return layers.GlobalAveragePooling2D()(_norm(_conv(x, 1280, "conv_head"), "bn2"))


def convert(layer: keras.Layer, state: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """Returns the layer's weights from a timm checkpoint."""
    if isinstance(layer, layers.DepthwiseConv2D):
        return [state[f"{layer.name.replace('-', '.')}.weight"].transpose(2, 3, 0, 1)]
    return resnet.convert(layer, state)
