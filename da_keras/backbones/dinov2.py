"""DINOv2 (Oquab et al., 2023): a vision transformer on 14-pixel patches."""

from collections.abc import Mapping

import keras
import numpy as np
from keras import KerasTensor, layers, ops

PATCH = 14
_HEAD_WIDTH = 64
_DEPTH = 12
_CHECKPOINT_NAMES = {
    "query": "attention.attention.query",
    "key": "attention.attention.key",
    "value": "attention.attention.value",
    "merge": "attention.output.dense",
    "expand": "mlp.fc1",
    "reduce": "mlp.fc2",
}


def _embed(x: KerasTensor, width: int) -> KerasTensor:
    """Patches behind one empty token. The per-token bias holds the positions and the class token."""
    grid = x.shape[1] // PATCH
    x = layers.Reshape((grid, PATCH, grid, PATCH * 3))(x)
    x = layers.Reshape((grid * grid, PATCH * PATCH * 3))(layers.Permute((1, 3, 2, 4))(x))
    x = layers.ZeroPadding1D((1, 0))(x)
    return layers.EinsumDense("btp,pd->btd", (grid * grid + 1, width), bias_axes="td", name="embeddings")(x)


def _attention(x: KerasTensor, name: str) -> KerasTensor:
    tokens, width = x.shape[1:]

    def heads(part: str) -> KerasTensor:
        y = layers.Dense(width, name=f"{name}-{part}")(x)
        return layers.Permute((2, 1, 3))(layers.Reshape((tokens, width // _HEAD_WIDTH, _HEAD_WIDTH))(y))

    weights = ops.softmax(ops.matmul(heads("query") * _HEAD_WIDTH**-0.5, ops.transpose(heads("key"), (0, 1, 3, 2))))
    y = layers.Permute((2, 1, 3))(ops.matmul(weights, heads("value")))
    return layers.Dense(width, name=f"{name}-merge")(layers.Reshape((tokens, width))(y))


def _mlp(x: KerasTensor, name: str) -> KerasTensor:
    y = layers.Dense(4 * x.shape[-1], activation="gelu", name=f"{name}-expand")(x)
    return layers.Dense(x.shape[-1], name=f"{name}-reduce")(y)


def build(x: KerasTensor, *, width: int) -> KerasTensor:
    """Maps normalised images `[N, S, S, 3]` to the class token beside the mean patch token, `[N, 2 * width]`."""
    x = _embed(x, width)
    for block in range(_DEPTH):
        for i, branch in enumerate((_attention, _mlp), start=1):
            y = branch(layers.LayerNormalization(epsilon=1e-6, name=f"{block}-norm{i}")(x), str(block))
            scale = layers.EinsumDense(
                "btd,d->btd", (None, width), kernel_initializer="ones", name=f"{block}-layer_scale{i}"
            )
            x = layers.Add()([x, scale(y)])
    x = layers.LayerNormalization(epsilon=1e-6, name="layernorm")(x)
    return layers.Concatenate()([x[:, 0], layers.GlobalAveragePooling1D()(x[:, 1:])])


def _bicubic(old: int, new: int) -> np.ndarray:
    """The `[new, old]` matrix of PyTorch's bicubic resampling (a = -0.75, edges repeated)."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    t = np.abs(centres[:, None] - taps)
    weights = np.where(t <= 1, (1.25 * t - 2.25) * t**2 + 1, -0.75 * (((t - 5) * t + 8) * t - 4))
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), weights)
    return matrix


def _convert_embeddings(tokens: int, state: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    table = state["embeddings.position_embeddings"][0]
    width = table.shape[-1]
    old, new = round((len(table) - 1) ** 0.5), round((tokens - 1) ** 0.5)
    resample = _bicubic(old, new)
    positions = np.einsum("ay,bx,yxd->abd", resample, resample, table[1:].reshape(old, old, width), optimize=True)
    patches = positions.reshape(-1, width) + state["embeddings.patch_embeddings.projection.bias"]
    kernel = state["embeddings.patch_embeddings.projection.weight"].transpose(2, 3, 1, 0).reshape(-1, width)
    return [kernel, np.concatenate([table[:1] + state["embeddings.cls_token"][0], patches])]


def convert(layer: keras.Layer, state: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """Returns the layer's weights from a transformers checkpoint."""
    if layer.name == "embeddings":
        return _convert_embeddings(layer.bias.shape[0], state)
    block, _, part = layer.name.partition("-")
    prefix = f"encoder.layer.{block}.{_CHECKPOINT_NAMES.get(part, part)}" if part else layer.name
    if part.startswith("layer_scale"):
        return [state[f"{prefix}.lambda1"]]
    return [state[f"{prefix}.weight"].T, state[f"{prefix}.bias"]]
