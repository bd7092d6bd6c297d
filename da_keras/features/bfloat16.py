"""Runs a frozen trunk on one image with its products in bfloat16, in the forms that oneDNN fuses.

Kernels become constants, which oneDNN packs once, and BatchNorm is folded into them. A layer that is not named here
runs as it is, in float32.
"""

import collections
import functools
import os
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from da_keras.backbones.transformer import scales_channels
from da_keras.features import environment

# Their `call` keeps the precision of its input, which `__call__` would widen.
_UNCAST = (layers.Add, layers.MaxPooling2D, layers.ReLU, layers.Reshape, layers.ZeroPadding2D)


def supported() -> bool:
    """Whether TensorFlow computes in bfloat16 on this processor. Emulating it is far slower than float32."""
    native = any(map(environment.cpu_has, ("AVX512BF16", "AVX512_SPR")))  # Older NumPy knows only the second.
    return os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0" and native


def start() -> None:
    """Starts TensorFlow, if nothing has yet, so that a session can have one thread while training keeps them all."""
    with environment.default("TF_OVERRIDE_GLOBAL_THREADPOOL", "1"):
        tf.config.list_logical_devices()


def _weights(layer: keras.Layer, norm: keras.Layer | None) -> tuple[np.ndarray, np.ndarray]:
    kernel = layer.kernel.numpy()
    bias = layer.bias.numpy() if layer.use_bias else np.zeros(kernel.shape[-1], np.float32)
    if norm:
        gamma, beta, mean, variance = norm.get_weights()
        scale = gamma / np.sqrt(variance + norm.epsilon)
        kernel, bias = kernel * scale, (bias - mean) * scale + beta
    return kernel.astype(tf.bfloat16.as_numpy_dtype), bias.astype(tf.bfloat16.as_numpy_dtype)


def _convolve(layer: layers.Conv2D, kernel: np.ndarray, bias: np.ndarray, activation: Any, x: tf.Tensor) -> tf.Tensor:
    return activation(tf.nn.bias_add(layer.convolution_op(tf.cast(x, tf.bfloat16), tf.constant(kernel)), bias))


def _multiply(layer: layers.Dense, kernel: np.ndarray, bias: np.ndarray, activation: Any, x: tf.Tensor) -> tf.Tensor:
    y = activation(tf.nn.bias_add(tf.reshape(tf.cast(x, tf.bfloat16), (-1, x.shape[-1])) @ kernel, bias))
    return tf.reshape(y, (*x.shape[:-1], -1))


def _permute_rows(order: tuple[int, ...], x: tf.Tensor) -> tf.Tensor:
    """Copies whole rows, where a transposition moves each value on its own."""
    rows = np.arange(np.prod(x.shape[:-1])).reshape(x.shape[:-1]).transpose(0, *order[:-1])
    return tf.gather(tf.reshape(x, (-1, x.shape[-1])), rows)


def _sole_readers(trunk: keras.Model) -> dict[keras.Operation, keras.Operation]:
    """Each step that runs once and feeds one other such step and nothing else, with that other."""
    config, steps = trunk.get_config(), {step.name: step for step in trunk.operations}
    once = {entry["name"] for entry in config["layers"] if len(entry["inbound_nodes"]) == 1}
    readers = collections.defaultdict(list)
    for entry in config["layers"]:
        for name in keras.tree.flatten(entry["inbound_nodes"]):  # Among the arguments are their makers' names.
            if isinstance(name, str):
                readers[name].append(entry["name"])
    inner = once - set(keras.tree.flatten(config["output_layers"]))
    return {steps[n]: steps[readers[n][0]] for n in inner if len(readers[n]) == 1 and readers[n][0] in once}


def _substitutes(trunk: keras.Model) -> dict[keras.Operation, Callable[..., tf.Tensor]]:
    readers = _sole_readers(trunk)
    found: dict[keras.Operation, Callable[..., tf.Tensor]] = {}
    for layer in trunk.layers:
        if product := {layers.Conv2D: _convolve, layers.Dense: _multiply}.get(type(layer)):
            reader = readers.get(layer) if layer.activation is keras.activations.linear else None
            is_norm = reader and type(reader) is layers.BatchNormalization and len(reader.weights) == 4
            norm, gelu = reader if is_norm else None, reader if type(reader).__name__ == "Gelu" else None
            kernel, bias = _weights(layer, norm)
            found[layer] = functools.partial(product, layer, kernel, bias, gelu.call if gelu else layer.activation)
            if norm or gelu:
                found[reader] = lambda x: x
        elif type(layer) is layers.Permute and layer.dims[-1] == len(layer.dims):
            found[layer] = functools.partial(_permute_rows, layer.dims)
        elif scales_channels(layer):
            found[layer] = functools.partial(keras.ops.multiply, *layer.get_weights())
        elif type(layer) in _UNCAST:
            found[layer] = layer.call
    return found


class _Substitute(keras.Operation):
    """Takes a step's place in a clone of the trunk. Unlike a layer, it does not cast its input."""

    def __init__(self, step: keras.Operation, function: Callable[..., tf.Tensor]) -> None:
        super().__init__()
        self.step, self.function = step, function

    def compute_output_spec(self, x: Any, **_: Any) -> Any:
        return self.step.compute_output_spec(x)

    def call(self, x: Any, **_: Any) -> tf.Tensor:
        return self.function(x)


def forward(trunk: keras.Model) -> Callable[[np.ndarray], np.ndarray]:
    """A function from one image `[S, S, 3]` to its float32 features, which computes on its caller's thread."""
    substitutes = _substitutes(trunk)
    others = [(w, w.numpy()) for layer in trunk.layers if layer not in substitutes for w in layer.variables]
    clone = keras.models.clone_model(
        trunk, clone_function=lambda step: _Substitute(step, substitutes[step]) if step in substitutes else step
    )
    with tf.Graph().as_default(), keras.StatelessScope(others):
        image = tf.compat.v1.placeholder(tf.float32, trunk.input_shape[1:])
        features = tf.cast(clone.call(image[None])[0], "float32")
        threads = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=-1)
        session = tf.compat.v1.Session(config=threads)
    return lambda pixels: session.run(features, {image.name: pixels})
