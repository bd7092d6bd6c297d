"""Caffe's update rules around any Keras optimiser: weight decay inside the gradient, and faster new layers."""

from collections.abc import Iterator, Sequence

import keras
import tensorflow as tf

from da_keras.losses import Tensor


def decayed(gradients: Sequence[Tensor], variables: Sequence[keras.Variable], rate: Tensor) -> list[Tensor]:
    """Adds `rate` times each kernel to its gradient, so that momentum acts on the decay."""
    return [
        g if g is None or len(v.shape) < 2 else tf.convert_to_tensor(g) + rate * v.value
        for g, v in zip(gradients, variables, strict=True)
    ]


def _nested(model: keras.Layer) -> Iterator[keras.Layer]:
    for layer in getattr(model, "layers", ()):
        yield layer
        yield from _nested(layer)


def new_weights(tower: keras.Model, names: Sequence[str] | None) -> list[keras.Variable]:
    """The trainable weights of the layers with these names, at any depth, or by default of the last that has any."""
    if names is None:
        return next((layer.trainable_weights for layer in reversed(tower.layers) if layer.trainable_weights), [])
    found = {}
    for name in names:
        weights = [weight for layer in _nested(tower) if layer.name == name for weight in layer.weights]
        # Only a model lists its layers. One inside a custom layer shows in the paths of its weights.
        weights = weights or [weight for weight in tower.weights if name in weight.path.split("/")[:-1]]
        if not weights:
            raise ValueError(f"new_layers: the tower has no layer with weights named {name}.")
        found.update({id(weight): weight for weight in weights if weight.trainable})
    return list(found.values())


def _allowed(variable: keras.Variable, value: Tensor) -> Tensor:
    return variable.constraint(value) if variable.constraint else value


def apply(
    optimizer: keras.Optimizer,
    gradients: Sequence[Tensor],
    variables: Sequence[keras.Variable],
    new: Sequence[keras.Variable],
    multiplier: float,
) -> None:
    """One update, `multiplier` times as long for `new`. Scaled gradients would do nothing for Adam and its like."""
    if new and getattr(optimizer, "inner_optimizer", optimizer).ema_overwrite_frequency:
        raise ValueError("An optimiser with ema_overwrite_frequency needs new_layer_multiplier=1.")
    before = [_allowed(variable, tf.identity(variable.value)) for variable in new]
    optimizer.apply(gradients, variables)
    for variable, old in zip(new, before, strict=True):
        variable.assign(_allowed(variable, old + multiplier * (variable.value - old)))
