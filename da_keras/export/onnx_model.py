"""Writes the ONNX model, and its int8 form."""

import json
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from da_keras.classifier.metadata import METADATA
from da_keras.classifier.model import Classifier
from da_keras.features import onnx_graph

_SMALL_KERNEL = 2048


def _save(model: onnx.ModelProto, path: Path) -> None:
    """Like `onnx.save`, which holds two more copies of the weights, but a tensor at a time. It empties `model`."""
    graph = model.graph
    tensors = list(graph.initializer)
    graph.ClearField("initializer")
    model.ClearField("graph")

    def pieces() -> Iterator[bytes]:
        """Protocol buffers that follow one another read as one."""
        yield graph.SerializeToString()
        yield from (onnx.GraphProto(initializer=[tensor]).SerializeToString() for tensor in tensors)

    with path.open("wb") as file:
        # The graph is field 7, of a length that is written as the value of any number field is.
        length = onnx.ModelProto(ir_version=sum(map(len, pieces()))).SerializeToString()[1:]
        file.write(model.SerializeToString() + bytes([7 << 3 | 2]) + length)
        file.writelines(pieces())


def write(classifier: Classifier, path: Path) -> None:
    """Converts the network, and puts ONNX's own antialiased resizing before it, since TensorFlow's does not convert."""
    model = onnx_graph.convert(classifier.network)
    graph = model.graph
    resize = {"mode": "linear", "antialias": 1, "exclude_outside": 1}
    nodes = [
        helper.make_node("Transpose", ["images"], ["input/planes"], perm=[0, 3, 1, 2]),
        helper.make_node("Cast", ["input/planes"], ["input/float"], to=TensorProto.FLOAT),
        helper.make_node("Shape", ["input/float"], ["input/leading"], end=2),
        helper.make_node("Concat", ["input/leading", "input/side"], ["input/sizes"], axis=0),
        helper.make_node("Resize", ["input/float", "", "", "input/sizes"], ["input/resized"], **resize),
        helper.make_node("Transpose", ["input/resized"], ["x"], perm=[0, 2, 3, 1]),
        *graph.node,
        helper.make_node("Identity", ["y"], ["probabilities"]),
        helper.make_node("Gather", ["y", "output/column"], ["output/chosen"], axis=1),
        helper.make_node("Mul", ["output/chosen", "output/counts"], ["output/unknown"]),
        helper.make_node("Sub", ["output/one", "output/unknown"], ["known"]),
    ]
    del graph.node[:], graph.input[:], graph.output[:], graph.value_info[:]
    graph.node.extend(nodes)
    column = classifier.runtime.unknown
    constants = {
        "input/side": np.array([classifier.side] * 2, np.int64),
        "output/column": np.array(column or 0, np.int64),
        "output/counts": np.array(column is not None, np.float32),
        "output/one": np.array(1, np.float32),
    }
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    graph.input.append(helper.make_tensor_value_info("images", TensorProto.UINT8, ["N", "H", "W", 3]))
    classes = len(classifier.class_names)
    graph.output.append(helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["N", classes]))
    graph.output.append(helper.make_tensor_value_info("known", TensorProto.FLOAT, ["N"]))
    properties = {"class_names": classifier.class_names, METADATA: classifier.metadata}
    helper.set_model_props(model, {name: json.dumps(value) for name, value in properties.items()})
    _save(model, path)


def _products_with_weights(source: Path) -> list[str]:
    """Small kernels are left out: they save no space, and rounding a mobile network's first ones costs the most."""
    graph = onnx.load(source).graph
    stored = {tensor.name for tensor in graph.initializer if np.prod(tensor.dims) >= _SMALL_KERNEL}
    return [node.name for node in graph.node if node.op_type in ("Conv", "MatMul", "Gemm") and node.input[1] in stored]


def write_int8(source: Path, path: Path, images: Iterable[np.ndarray]) -> None:
    """Quantises the products with stored weights, with activation ranges taken from `images`."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self._feeds = ({"images": image[None]} for image in images)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self._feeds, None)

    products = _products_with_weights(source)
    logging.disable(logging.WARNING)  # It advises on the root logger, whatever the model.
    try:
        quantization.quantize_static(
            source,
            path,
            Reader(),
            op_types_to_quantize=["Conv", "MatMul", "Gemm"],
            nodes_to_quantize=products,
            per_channel=True,
            # Processors without VNNI overflow on full 8-bit weights.
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
    finally:
        logging.disable(logging.NOTSET)
