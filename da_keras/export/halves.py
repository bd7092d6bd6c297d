"""The two halves of every export: the body up to the trunk's features, and the head, which labels change."""

import itertools
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from da_keras.backbones.transformer import scales_channels
from da_keras.classifier.model import Classifier


def _layer_norm(x: tf.Tensor, epsilon: float, gamma: Any, beta: Any) -> tf.Tensor:
    """In the form that runtimes recognise, and then compute in one step that is safe in half precision too."""
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    y = centred / tf.sqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + epsilon)
    y = y if gamma is None else y * gamma
    return y if beta is None else y + beta


def body(classifier: Classifier, four_axes: bool = False) -> keras.Model:
    """The model from resized images to features, in the forms that convert well.

    DINOv2's scaling of each channel becomes a plain product, since converters take it for a matrix product. With
    `four_axes`, which is all that LiteRT's GPU delegate takes, a transformer cuts its patches without a fifth.
    """

    count = itertools.count()

    def call(layer: Any, *inputs: Any, **options: Any) -> Any:
        x: Any = inputs[0] if inputs else None

        def step(function: Any, *constants: Any) -> Any:
            """Named after the layer, since a name that Keras makes up may be taken in a model that was loaded."""
            return keras.layers.Lambda(lambda value: function(value, *constants), name=f"{layer.name}-{next(count)}")(x)

        if scales_channels(layer):
            return step(lambda x, scale: x * scale, *layer.get_weights())
        if type(layer) is keras.layers.LayerNormalization and layer.axis == [x.ndim - 1] and not layer.rms_scaling:
            return step(
                _layer_norm, layer.epsilon, *(None if w is None else w.numpy() for w in (layer.gamma, layer.beta))
            )
        if four_axes and isinstance(layer, keras.layers.Reshape) and len(shape := layer.target_shape) == 4:
            grid, patch = shape[:2]
            if (x.shape[1:], shape[2:]) == ((grid * patch, grid * patch, 3), (grid, 3 * patch)):
                return step(tf.nn.space_to_depth, patch)
        if isinstance(layer, keras.layers.Permute) and (layer.dims, x.ndim) == ((1, 3, 2, 4), 4):
            return x  # The patches above are in this order already.
        return layer(*inputs, **options)

    return keras.models.clone_model(classifier.body, None, lambda layer: layer, call, recursive=True)


def names(classifier: Classifier) -> list[str]:
    """The outputs, in the order that a file lists them."""
    return ["probabilities", "known", *["review"] * bool(classifier.review)]


def _reaches(values: keras.KerasTensor, limit: Any) -> keras.KerasTensor:
    return ops.cast(ops.greater_equal(values, limit), "float32")


def head(classifier: Classifier, batch_size: int | None = None) -> keras.Model:
    """The model from the trunk's features to `probabilities`, `known` and, under a promise, `review`, all float32."""
    features = keras.Input(classifier.trunk.output_shape[1:], batch_size)
    probabilities = classifier.head(features)
    # Sums, products and comparisons keep to the operators that every runtime and delegate has.
    is_unknown = np.array([np.arange(columns := probabilities.shape[1]) == classifier.runtime.unknown], np.float32)
    outputs = {"probabilities": probabilities, "known": 1 - ops.sum(probabilities * is_unknown, axis=1)}
    if classifier.review:
        least, thresholds = classifier.review.limits(columns)
        confidence = ops.max(probabilities, axis=1, keepdims=True)
        highest = _reaches(probabilities, confidence)
        tied = _reaches(ops.sum(highest, axis=1, keepdims=True), 1.5)
        suspected = _reaches(probabilities, thresholds[None]) * (1 - highest * (1 - tied))
        outputs["review"] = ops.max(ops.maximum(suspected, 1 - _reaches(confidence, float(least))), axis=1)
    return keras.Model(features, outputs)
