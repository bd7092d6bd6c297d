"""SigLIP's text tower, in NumPy. It runs once per class name, and is never trained or exported."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.special

from da_keras.backbones import weights
from da_keras.backbones.transformer import BLOCK_NAMES, TANH_GELU
from da_keras.backbones.weights import HubFile, LocalFile

TOKENIZER = "tokenizer.json"
TOKEN_TABLE = "text_model.embeddings.token_embedding.weight"


@dataclasses.dataclass(frozen=True)
class TextTower:
    """What the checkpoint's tensors do not tell. `pad_id` serves a tokenizer that names no padding itself."""

    tokenizer: HubFile | LocalFile
    depth: int = 12
    heads: int = 12
    activation: str = TANH_GELU
    epsilon: float = 1e-6
    pad_id: int = 1


class Encoder:
    """Maps texts to embeddings in the space of the image features. It holds one layer's weights at a time."""

    def __init__(self, tower: TextTower, checkpoint: Path, tokenizer: Path) -> None:
        self._tower, self._checkpoint, self._tokenizer = tower, checkpoint, tokenizer
        self._state: Mapping[str, np.ndarray] = weights.read_safetensors(checkpoint)
        self._positions = self._state["text_model.embeddings.position_embedding.weight"]

    def tokenize(self, texts: Sequence[str]) -> np.ndarray:
        """Token numbers `[N, T]`. The tower was trained on texts padded to its full length, and reads the padding."""
        import tokenizers

        tokenizer: Any = tokenizers.Tokenizer.from_file(str(self._tokenizer))
        padding = tokenizer.padding
        if hasattr(tokenizer, "compile"):  # Version 1. The one before must work too, since transformers requires it.
            tokenizer, padding = tokenizer.compile(), padding and {"pad_id": padding.pad_id}
        tokens = np.full((len(texts), len(self._positions)), padding["pad_id"] if padding else self._tower.pad_id)
        for row, encoding in zip(tokens, map(tokenizer.encode, texts), strict=True):
            *words, end = encoding.ids[: sum(encoding.attention_mask)]
            kept = [*words[: len(row) - 1], end]
            row[: len(kept)] = kept
        return tokens

    def __call__(self, tokens: np.ndarray) -> np.ndarray:
        """Embeddings `[N, D]` of token numbers `[N, T]`."""
        used, where = np.unique(tokens, return_inverse=True)
        x = weights.read_rows(self._checkpoint, TOKEN_TABLE, used)[where.reshape(tokens.shape)] + self._positions
        for block in range(self._tower.depth):
            names = {part: f"encoder.layers.{block}.{name}" for part, name in BLOCK_NAMES["siglip"].items()}
            x += self._attend(self._norm(x, names["norm1"]), names)
            hidden = self._activate(self._dense(self._norm(x, names["norm2"]), names["expand"]))
            x += self._dense(hidden, names["reduce"])
        return self._dense(self._norm(x[:, -1], "final_layer_norm"), "head")

    def _pair(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return self._state[f"text_model.{name}.weight"], self._state[f"text_model.{name}.bias"]

    def _dense(self, x: np.ndarray, name: str) -> np.ndarray:
        kernel, bias = self._pair(name)
        return (x.reshape(-1, x.shape[-1]) @ kernel.T + bias).reshape(*x.shape[:-1], -1)

    def _norm(self, x: np.ndarray, name: str) -> np.ndarray:
        scale, offset = self._pair(name)
        centred = x - x.mean(axis=-1, keepdims=True)
        return centred / np.sqrt(np.square(centred).mean(axis=-1, keepdims=True) + self._tower.epsilon) * scale + offset

    def _activate(self, x: np.ndarray) -> np.ndarray:
        if self._tower.activation == TANH_GELU:
            return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * x * (1 + 0.044715 * x * x)))
        return x * scipy.special.ndtr(x)

    def _attend(self, x: np.ndarray, names: Mapping[str, str]) -> np.ndarray:
        per_head = (*x.shape[:2], self._tower.heads, -1)
        q, k, v = (self._dense(x, names[part]).reshape(per_head).swapaxes(1, 2) for part in ("query", "key", "value"))
        y = scipy.special.softmax(q * q.shape[-1] ** -0.5 @ k.swapaxes(2, 3), axis=-1) @ v
        return self._dense(y.swapaxes(1, 2).reshape(x.shape), names["merge"])
