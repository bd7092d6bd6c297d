"""A trunk's output: its pooled features, then statistics of some of its inner layers, end to end.

The statistics are each channel's mean and deviation over the positions, after every position has been normalised over
its channels. See Head2Toe (Evci et al., 2022) for what inner layers add far from the pretraining's domain.
"""

from collections.abc import Iterable

import keras
from keras import KerasTensor, layers, ops

from da_keras.backbones import LAYER_EPSILON

_JOINED = "pooled-and-layers"


def _statistics(x: KerasTensor) -> list[KerasTensor]:
    """Of tokens `[N, T, D]` or a map `[N, H, W, D]`."""
    positions = tuple(range(1, x.ndim - 1))
    normalised = layers.LayerNormalization(epsilon=LAYER_EPSILON, center=False, scale=False)(x)
    # Bare operations keep this precision in a mixed copy, where a sum over the positions could overflow.
    x = ops.cast(normalised, "float32")
    mean = ops.mean(x, positions, keepdims=True)
    variance = ops.mean(ops.square(x - mean), positions)
    return [ops.reshape(mean, (-1, x.shape[-1])), ops.sqrt(variance + LAYER_EPSILON)]


def join(pooled: KerasTensor, inner: Iterable[KerasTensor]) -> KerasTensor:
    """A layer that has shrunk to one position has no deviation, and is left out."""
    parts = [part for x in inner if set(x.shape[1:-1]) != {1} for part in _statistics(x)]
    return layers.Concatenate(name=_JOINED)([pooled, *parts]) if parts else pooled


def _parts(trunk: keras.Model) -> list[KerasTensor]:
    return trunk.layers[-1].input if trunk.layers[-1].name == _JOINED else trunk.outputs


def widths(trunk: keras.Model) -> tuple[int, ...]:
    """Of the parts of any trunk's output, a stored one's too. The first is the pooled features'."""
    return tuple(part.shape[-1] for part in _parts(trunk))


def pooled(trunk: keras.Model) -> keras.Model:
    """The trunk up to its pooled features alone, with the same weights."""
    parts = _parts(trunk)
    return keras.Model(trunk.inputs[0], parts[0], name=trunk.name) if len(parts) > 1 else trunk
