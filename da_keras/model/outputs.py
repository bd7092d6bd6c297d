"""Reads features and logits from a user's tower, whichever way it returns them."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from da_keras.losses import Tensor

_SQUASHING = ("softmax", "sigmoid")


def _not_logits(activation: str) -> ValueError:
    return ValueError(
        f"The tower must return logits, one unit for each class, also for two classes. Remove the {activation} from "
        "its last layer."
    )


def with_features(tower: keras.Model) -> keras.Model:
    """Gives a tower that returns logits alone a second output: its layer `fc7`, or the input of its last layer."""
    inputs: Any = getattr(tower, "inputs", None) or ()
    if len(inputs) > 1:
        raise ValueError(f"The tower must have one input, not {len(inputs)}.")
    outputs = getattr(tower, "outputs", None)
    if outputs is None or len(outputs) != 1:
        return tower
    last = tower.layers[-1]
    activation = "softmax" if isinstance(last, keras.layers.Softmax) else None
    if (activation := getattr(getattr(last, "activation", None), "__name__", activation)) in _SQUASHING:
        raise _not_logits(activation)
    fc7 = tower.get_layer("fc7") if any(layer.name == "fc7" for layer in tower.layers) else None
    if isinstance(tower, keras.Sequential):
        # A Sequential model calls its layers anew whenever it grows, so their `input` can be stale.
        x = start = keras.Input(batch_shape=tower.input_shape, dtype=inputs[0].dtype)
        features = None
        for layer in tower.layers:
            previous, x = x, layer(x)
            features = x if layer is fc7 else features
        return keras.Model(start, {"fc7": previous if features is None else features, "fc8": x})
    return keras.Model(tower.input, {"fc7": fc7.output if fc7 else last.input, "fc8": outputs[0]})


def by_name(outputs: Any) -> dict[str, Tensor]:
    """What a tower returned, as a dict whose `fc8` holds the logits of at least two classes."""
    if isinstance(outputs, list | tuple) and len(outputs) == 2:
        outputs = {"fc7": outputs[0], "fc8": outputs[1]}
    if not isinstance(outputs, Mapping) or "fc8" not in outputs:
        raise ValueError(
            'The tower must return {"fc7": features, "fc8": logits} or (features, logits). Logits alone are enough '
            "only for a functional or sequential model that starts with a keras.Input."
        )
    logits = outputs["fc8"]
    # The graph also shows an activation that is hidden in a nested or subclassed model.
    if tf.is_symbolic_tensor(logits) and logits.op.type.lower() in _SQUASHING:
        raise _not_logits(logits.op.type.lower())
    if len(logits.shape) != 2 or logits.shape[1] < 2:
        raise ValueError(
            f"The tower's logits have the shape {tuple(logits.shape)}, but need one unit for each class: "
            "give the last layer two units for two classes."
        )
    return dict(outputs)
