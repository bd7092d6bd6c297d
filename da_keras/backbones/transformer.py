"""One vision transformer for ViT (Dosovitskiy et al., 2021), DINOv2 (Oquab et al., 2023), SigLIP (Zhai et al., 2023).

Its layers are named `embeddings`, then `<block>-<part>`, and after the last block without a number.
"""

import dataclasses
from collections.abc import Mapping

import keras
import numpy as np
from keras import KerasTensor, layers, ops

TANH_GELU = "gelu_pytorch_tanh"
ACTIVATIONS = ("gelu", TANH_GELU)

# What transformers' checkpoints call the parts of a block.
_MLP = {"expand": "mlp.fc1", "reduce": "mlp.fc2"}
_ATTENTION = {p: f"attention.attention.{p}" for p in ("query", "key", "value")} | {"merge": "attention.output.dense"}
BLOCK_NAMES = {
    "dinov2": {**_ATTENTION, **_MLP},
    "vit": {**_ATTENTION, "expand": "intermediate.dense", "reduce": "output.dense"}
    | {"norm1": "layernorm_before", "norm2": "layernorm_after"},
    "siglip": {p: f"self_attn.{p[0]}_proj" for p in ("query", "key", "value")}
    | {"merge": "self_attn.out_proj", "norm1": "layer_norm1", "norm2": "layer_norm2", **_MLP},
}
_POOL_NAMES = {"merge": "attention.out_proj", "norm": "layernorm", **_MLP}
# A checkpoint with a classifier or a text tower keeps the vision transformer under one of these.
_PREFIXES = ("dinov2.", "vit.", "vision_model.")


@dataclasses.dataclass(frozen=True)
class Transformer:
    """An architecture. Called on normalised images `[N, S, S, 3]`, it gives their features.

    Attributes:
        family: "vit" gives the class token. "dinov2" scales each branch, and gives the class token beside the mean
            patch token. "siglip" has no class token, and pools the patches by attention.
        hidden: the width inside a block's MLP.
    """

    family: str
    width: int = 768
    depth: int = 12
    heads: int = 12
    hidden: int = 3072
    patch: int = 16
    activation: str = "gelu"
    epsilon: float = 1e-6

    @property
    def class_tokens(self) -> int:
        return int(self.family != "siglip")

    @property
    def pooled_width(self) -> int:
        return self.width * (2 if self.family == "dinov2" else 1)

    def __call__(self, x: KerasTensor) -> KerasTensor:
        x = self._embed(x)
        for block in range(self.depth):
            for i, branch in enumerate((self._attend, self._mlp), start=1):
                y = branch(self._norm(x, f"{block}-norm{i}"), str(block))
                if self.family == "dinov2":
                    y = layers.EinsumDense(
                        "btd,d->btd", (None, self.width), kernel_initializer="ones", name=f"{block}-layer_scale{i}"
                    )(y)
                x = layers.Add(name=f"{block}-add{i}")([x, y])
        x = self._norm(x, "layernorm")
        if self.family == "dinov2":
            return layers.Concatenate()([x[:, 0], layers.GlobalAveragePooling1D()(x[:, 1:])])
        return x[:, 0] if self.family == "vit" else self._pool(x)

    def _norm(self, x: KerasTensor, name: str) -> KerasTensor:
        return layers.LayerNormalization(epsilon=self.epsilon, name=name)(x)

    def _embed(self, x: KerasTensor) -> KerasTensor:
        """Patches, behind an empty token if there is a class token. The per-token bias holds it and the positions."""
        grid = x.shape[1] // self.patch
        x = layers.Reshape((grid, self.patch, grid, self.patch * 3))(x)
        x = layers.Reshape((grid * grid, self.patch**2 * 3))(layers.Permute((1, 3, 2, 4))(x))
        if self.class_tokens:
            x = layers.ZeroPadding1D((1, 0))(x)
        return layers.EinsumDense("btp,pd->btd", (x.shape[1], self.width), bias_axes="td", name="embeddings")(x)

    def _per_head(self, x: KerasTensor, name: str) -> KerasTensor:
        y = layers.Dense(self.width, name=name)(x)
        return layers.Permute((2, 1, 3))(layers.Reshape((x.shape[1], self.heads, self.width // self.heads))(y))

    def _attend(self, x: KerasTensor, name: str) -> KerasTensor:
        queries = self._per_head(x, f"{name}-query") * (self.width // self.heads) ** -0.5
        weights = ops.softmax(ops.matmul(queries, ops.transpose(self._per_head(x, f"{name}-key"), (0, 1, 3, 2))))
        y = layers.Permute((2, 1, 3))(ops.matmul(weights, self._per_head(x, f"{name}-value")))
        return layers.Dense(self.width, name=f"{name}-merge")(layers.Reshape(x.shape[1:])(y))

    def _mlp(self, x: KerasTensor, name: str) -> KerasTensor:
        tanh = self.activation == TANH_GELU
        y = layers.Dense(self.hidden, activation=None if tanh else "gelu", name=f"{name}-expand")(x)
        return layers.Dense(self.width, name=f"{name}-reduce")(ops.gelu(y, approximate=True) if tanh else y)

    def _pool(self, x: KerasTensor) -> KerasTensor:
        """Attention from one learnt query, which is folded into the keys' kernel to give the scores directly."""
        scores = layers.Permute((2, 1))(layers.Dense(self.heads, use_bias=False, name="pool-scores")(x))
        weights = ops.softmax(layers.Reshape((self.heads, 1, x.shape[1]))(scores))
        y = layers.Reshape((self.width,))(ops.matmul(weights, self._per_head(x, "pool-value")))
        y = layers.Dense(self.width, name="pool-merge")(y)
        return layers.Add()([y, self._mlp(self._norm(y, "pool-norm"), "pool")])

    def convert(self, layer: keras.Layer, state: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Returns the layer's weights from a transformers checkpoint."""
        return self.weights(layer.name, layer.input.shape[1], state)

    def weights(self, layer: str, tokens: int, state: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Likewise by the layer's name, in a trunk that has this many tokens."""
        prefix = next((p for p in _PREFIXES if any(name.startswith(p) for name in state)), "")
        block, _, part = layer.partition("-")
        siglip = self.family == "siglip"
        if block == "embeddings":
            return self._convert_embeddings(tokens, state, f"{prefix}embeddings.")
        if layer in ("pool-scores", "pool-value"):
            return self._convert_pooling(part, state, f"{prefix}head.")
        if block == "layernorm":
            name = "post_layernorm" if siglip else "layernorm"
        elif block == "pool":
            name = f"head.{_POOL_NAMES[part]}"
        else:
            name = f"encoder.{'layers' if siglip else 'layer'}.{block}.{BLOCK_NAMES[self.family].get(part, part)}"
        if part.startswith("layer_scale"):
            return [state[f"{prefix}{name}.lambda1"]]
        return [state[f"{prefix}{name}.weight"].T, state[f"{prefix}{name}.bias"]]

    def _convert_embeddings(self, tokens: int, state: Mapping[str, np.ndarray], prefix: str) -> list[np.ndarray]:
        first = self.class_tokens
        table = state[f"{prefix}position_embeddings"][0] if first else state[f"{prefix}position_embedding.weight"]
        patches = prefix + ("patch_embeddings.projection" if first else "patch_embedding")
        old, new = round((len(table) - first) ** 0.5), round((tokens - first) ** 0.5)
        resample, grid = _bicubic(old, new), table[first:].reshape(old, old, self.width)
        positions = np.einsum("ay,bx,yxd->abd", resample, resample, grid, optimize=True)
        bias = positions.reshape(-1, self.width) + state[f"{patches}.bias"]
        if first:
            bias = np.concatenate([table[:1] + state[f"{prefix}cls_token"][0], bias])
        return [state[f"{patches}.weight"].transpose(2, 3, 1, 0).reshape(-1, self.width), bias]

    def _convert_pooling(self, part: str, state: Mapping[str, np.ndarray], prefix: str) -> list[np.ndarray]:
        kernels, biases = (np.split(state[f"{prefix}attention.in_proj_{kind}"], 3) for kind in ("weight", "bias"))
        if part == "value":
            return [kernels[2].T, biases[2]]
        # The keys' bias adds the same to all of a head's scores, which the softmax ignores.
        query = (kernels[0] @ state[f"{prefix}probe"].ravel() + biases[0]).reshape(self.heads, -1)
        keys = kernels[1].reshape(self.heads, -1, self.width)
        return [np.einsum("hk,hkd->dh", query, keys) * query.shape[1] ** -0.5]


def scales_channels(layer: keras.Operation) -> bool:
    """Whether it multiplies each channel by a weight, as after DINOv2's branches."""
    return type(layer) is layers.EinsumDense and layer.equation == "btd,d->btd" and len(layer.weights) == 1


def _bicubic(old: int, new: int) -> np.ndarray:
    """The `[new, old]` matrix of PyTorch's bicubic resampling (a = -0.75, edges repeated)."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    t = np.abs(centres[:, None] - taps)
    weights = np.where(t <= 1, (1.25 * t - 2.25) * t**2 + 1, -0.75 * (((t - 5) * t + 8) * t - 4))
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), weights)
    return matrix
