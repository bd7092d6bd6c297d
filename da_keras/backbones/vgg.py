"""VGG16 (Simonyan and Zisserman, 2015) up to fc6, with timm's layer numbers."""

from collections.abc import Mapping

import keras
import numpy as np
from keras import KerasTensor, layers

_STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
_DENSE = {"fc6": "pre_logits.fc1", "fc7": "pre_logits.fc2"}


def build(x: KerasTensor) -> KerasTensor:
    """Maps normalised images `[N, S, S, 3]` to fc6 `[N, 4096]`."""
    index = 0
    for filters, count in _STAGES:
        for _ in range(count):
            x = layers.Conv2D(
                filters, 3, padding="same", activation="relu", kernel_initializer="he_normal", name=f"features-{index}"
            )(x)
            index += 2
        x = layers.MaxPooling2D(2, name=f"features-{index}")(x)
        index += 1
    return layers.Dense(4096, activation="relu", name="fc6")(layers.Flatten()(x))


def convert(layer: keras.Layer, state: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """Returns the layer's weights from a timm checkpoint, which keeps fc6 and fc7 as convolutions."""
    prefix = _DENSE.get(layer.name, layer.name.replace("-", "."))
    kernel = state[f"{prefix}.weight"].transpose(2, 3, 1, 0)
    if layer.name in _DENSE:
        kernel = kernel.reshape(-1, kernel.shape[-1])
    return [kernel, state[f"{prefix}.bias"]]
