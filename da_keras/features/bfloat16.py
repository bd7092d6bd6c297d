"""Runs a frozen trunk on one image with its products in bfloat16, in the forms that oneDNN fuses.

Kernels become constants, which oneDNN packs once, and BatchNorm is folded into them. A layer that is not named here
runs as it is, in float32.
"""

import functools
import os
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

# Without this, every session gets the first one's number of threads. TensorFlow reads it at its first computation.
os.environ.setdefault("TF_OVERRIDE_GLOBAL_THREADPOOL", "1")

# Their `call` keeps the precision of its input, which `__call__` would widen.
_UNCAST = (layers.Add, layers.MaxPooling2D, layers.ReLU, layers.Reshape, layers.ZeroPadding2D)


def supported() -> bool:
    """Whether TensorFlow computes in bfloat16 on this processor. Emulating it is far slower than float32."""
    cpuinfo = Path("/proc/cpuinfo")
    return os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0" and cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text()


def _weights(layer: keras.Layer, norm: keras.Layer | None) -> tuple[np.ndarray, np.ndarray]:
    kernel = layer.kernel.numpy()
    bias = layer.bias.numpy() if layer.use_bias else np.zeros(kernel.shape[-1], np.float32)
    if norm:
        gamma, beta, mean, variance = norm.get_weights()
        scale = gamma / np.sqrt(variance + norm.epsilon)
        kernel, bias = kernel * scale, (bias - mean) * scale + beta
    return kernel.astype(tf.bfloat16.as_numpy_dtype), bias.astype(tf.bfloat16.as_numpy_dtype)


def _convolve(layer: layers.Conv2D, kernel: np.ndarray, bias: np.ndarray, x: tf.Tensor) -> tf.Tensor:
    return layer.activation(tf.nn.bias_add(layer.convolution_op(tf.cast(x, tf.bfloat16), tf.constant(kernel)), bias))


def _multiply(layer: layers.Dense, kernel: np.ndarray, bias: np.ndarray, x: tf.Tensor) -> tf.Tensor:
    y = layer.activation(tf.nn.bias_add(tf.reshape(tf.cast(x, tf.bfloat16), (-1, x.shape[-1])) @ kernel, bias))
    return tf.reshape(y, (*x.shape[:-1], -1))


def _permute_rows(order: tuple[int, ...], x: tf.Tensor) -> tf.Tensor:
    """Copies whole rows, where a transposition moves each value on its own."""
    rows = np.arange(np.prod(x.shape[:-1])).reshape(x.shape[:-1]).transpose(0, *order[:-1])
    return tf.gather(tf.reshape(x, (-1, x.shape[-1])), rows)


def _foldable_norms(trunk: keras.Model) -> dict[keras.Layer, keras.Layer]:
    """Each plain convolution that feeds nothing but a BatchNorm, with that layer."""
    pairs = {}
    for layer in trunk.layers:
        if type(layer) is layers.Conv2D and layer.activation is keras.activations.linear:
            readers = [node.operation for node in layer._outbound_nodes]
            if [type(reader) for reader in readers] == [layers.BatchNormalization] and len(readers[0].weights) == 4:
                pairs[layer] = readers[0]
    return pairs


def _substitutes(trunk: keras.Model) -> dict[keras.Layer, Callable[..., tf.Tensor]]:
    norms = _foldable_norms(trunk)
    found: dict[keras.Layer, Callable[..., tf.Tensor]] = {norm: lambda x, **_: x for norm in norms.values()}
    for layer in trunk.layers:
        if product := {layers.Conv2D: _convolve, layers.Dense: _multiply}.get(type(layer)):
            found[layer] = functools.partial(product, layer, *_weights(layer, norms.get(layer)))
        elif type(layer) is layers.Permute and layer.dims[-1] == len(layer.dims):
            found[layer] = functools.partial(_permute_rows, layer.dims)
        elif type(layer) is layers.EinsumDense and layer.equation == "btd,d->btd" and len(layer.weights) == 1:
            found[layer] = functools.partial(keras.ops.multiply, *layer.get_weights())
        elif type(layer) in _UNCAST:
            found[layer] = layer.call
    return found


def forward(trunk: keras.Model) -> Callable[[np.ndarray], np.ndarray]:
    """A function from one image `[S, S, 3]` to its float32 features, which computes on its caller's thread."""
    substitutes = _substitutes(trunk)
    others = [(w, w.numpy()) for layer in trunk.layers if layer not in substitutes for w in layer.variables]
    # Only a session of its own can have one thread while training keeps them all.
    with tf.Graph().as_default(), keras.StatelessScope(others):
        image = tf.compat.v1.placeholder(tf.float32, trunk.input_shape[1:])
        features = tf.cast(
            trunk._run_through_graph(image[None], lambda step: substitutes.get(step, step))[0], "float32"
        )
        threads = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=-1)
        session = tf.compat.v1.Session(config=threads)
    return lambda pixels: session.run(features, {image.name: pixels})
