"""BVLC's AlexNet (Krizhevsky et al., 2012) up to fc6, with LRN and grouped convolutions."""

from collections.abc import Mapping
from pathlib import Path

import keras
import numpy as np
from keras import KerasTensor, layers, ops

_LRN_SIZE = 5
_LRN_ALPHA = 1e-4
_WEIGHTED_LAYERS = ("conv1", "conv2", "conv3", "conv4", "conv5", "fc6", "fc7", "fc8")


def _local_response_norm(x: KerasTensor) -> KerasTensor:
    """x / (1 + alpha * mean of the squares of five neighbouring channels)^0.75."""
    # Scaling before squaring keeps float16 from overflowing.
    squares = ops.square(x * (_LRN_ALPHA / _LRN_SIZE) ** 0.5)
    # One product is far quicker to differentiate than five slices, and integers take on the precision of `x`.
    channels = np.arange(x.shape[-1])
    band = (np.abs(channels[:, None] - channels) <= _LRN_SIZE // 2).astype(np.uint8)
    total = layers.Reshape(x.shape[1:])(ops.matmul(layers.Reshape((-1, len(band)))(squares), band))
    root = ops.rsqrt(total + 1.0)
    return layers.Multiply()([x, root, ops.sqrt(root)])


def _conv(x: KerasTensor, filters: int, size: int, name: str) -> KerasTensor:
    return layers.Conv2D(filters, size, padding="same", activation="relu", kernel_initializer="he_normal", name=name)(x)


def _grouped_conv(x: KerasTensor, filters: int, size: int, name: str) -> KerasTensor:
    # Conv2D(groups=2) needs XLA, which TF Serving disables, and gives invalid ONNX.
    halves = ops.split(x, 2, axis=-1)
    return layers.Concatenate()([_conv(half, filters // 2, size, f"{name}-{i}") for i, half in enumerate(halves)])


def build(x: KerasTensor) -> KerasTensor:
    """Maps mean-subtracted RGB images `[N, S, S, 3]` to fc6 `[N, 4096]`."""
    x = layers.Conv2D(96, 11, 4, activation="relu", kernel_initializer="he_normal", name="conv1")(x)
    x = layers.MaxPooling2D(3, 2, name="pool1")(_local_response_norm(x))
    x = layers.MaxPooling2D(3, 2, name="pool2")(_local_response_norm(_grouped_conv(x, 256, 5, "conv2")))
    x = _conv(x, 384, 3, "conv3")
    x = _grouped_conv(_grouped_conv(x, 384, 3, "conv4"), 256, 3, "conv5")
    x = layers.MaxPooling2D(3, 2, name="pool5")(layers.ZeroPadding2D(((0, 1), (0, 1)))(x))
    return layers.Dense(4096, activation="relu", name="fc6")(layers.Flatten()(x))


def read(path: Path) -> dict[str, np.ndarray]:
    """Reads BVLC's ONNX file. Layers are found by their order in the graph, whatever their names."""
    import onnx

    graph = onnx.load(path, format="protobuf", load_external_data=False).graph
    tensors = {t.name: t for t in graph.initializer if t.data_location != onnx.TensorProto.EXTERNAL}
    nodes = [node for node in graph.node if node.op_type in ("Conv", "Gemm")]
    state = {}
    for name, node in zip(_WEIGHTED_LAYERS, nodes, strict=True):
        state[f"{name}.weight"] = onnx.numpy_helper.to_array(tensors[node.input[1]])
        state[f"{name}.bias"] = onnx.numpy_helper.to_array(tensors[node.input[2]])
    return state


def convert(layer: keras.Layer, state: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """Returns the layer's weights from Caffe's layout: BGR input, channels first, groups stacked."""
    name, _, group = layer.name.partition("-")
    kernel, bias = state[f"{name}.weight"], state[f"{name}.bias"]
    if group:
        kernel, bias = np.split(kernel, 2)[int(group)], np.split(bias, 2)[int(group)]
    if name == "conv1":
        kernel = kernel[:, ::-1]
    if name == "fc6":
        kernel = kernel.reshape(4096, 256, 6, 6).transpose(0, 2, 3, 1).reshape(4096, -1)
    return [kernel.transpose(2, 3, 1, 0) if kernel.ndim == 4 else kernel.T, bias]
