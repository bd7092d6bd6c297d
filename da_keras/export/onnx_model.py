"""Writes the ONNX models from operators that all runtimes compute alike, and the int8 form."""

import collections
import json
import logging
from collections.abc import Iterable
from pathlib import Path

import keras
import numpy as np
import onnx
import onnx.parser
from onnx import TensorProto, helper, numpy_helper

from da_keras.classifier import runtimes
from da_keras.classifier.metadata import METADATA
from da_keras.classifier.model import Classifier
from da_keras.export import halves, onnx_file
from da_keras.export.verification import Head
from da_keras.features import onnx_graph
from da_keras.features.environment import import_onnxruntime

_SMALL_KERNEL = 2048
_FEATURES = "features"

# Runtimes ignore or refuse the antialiasing of `Resize`. This is the same triangle filter as a matrix, which is
# applied to the rows of {before} before they are transposed. Positions are compared as integers, which a runtime in
# half precision leaves exact.
_RESIZE = """
    {axis}_index = Constant<value = int64 {{{axis_number}}}>()
    {axis}_length = Gather(shape, {axis}_index)
    {axis}_size = Cast<to = 6>({axis}_length)
    {axis}_pixels = Range(zero, {axis}_size, one)
    {axis}_edges = Mul({axis}_pixels, twice_side)
    {axis}_centres = Add({axis}_edges, side)
    {axis}_samples = Mul(odd_numbers, {axis}_size)
    {axis}_offsets = Sub({axis}_samples, {axis}_centres)
    {axis}_signed = Cast<to = 1>({axis}_offsets)
    {axis}_distances = Abs({axis}_signed)
    {axis}_longer = Max({axis}_size, side)
    {axis}_twice = Add({axis}_longer, {axis}_longer)
    {axis}_reach = Cast<to = 1>({axis}_twice)
    {axis}_margins = Sub({axis}_reach, {axis}_distances)
    {axis}_inside = Relu({axis}_margins)
    {axis}_triangles = Div({axis}_inside, {axis}_reach)
    {axis}_totals = ReduceSum({axis}_triangles, last_axis)
    {axis}_weights = Div({axis}_triangles, {axis}_totals)
    {axis}_product = MatMul({axis}_weights, {before})
    {axis}_resized = Transpose<perm = [0, 1, 3, 2]>({axis}_product)
"""


def _front(side: int, fixed: bool) -> onnx.GraphProto:
    """From the model's input to `resized`, float32 `[N, side, side, 3]`."""
    if fixed:
        return onnx.parser.parse_graph(
            f"front (float[1, 3, {side}, {side}] images) => (float[] resized)"
            "{ resized = Transpose<perm = [0, 2, 3, 1]>(images) }"
        )
    return onnx.parser.parse_graph(f"""
        front (uint8[N, H, W, 3] images) => (float[] resized)
        <int32 zero = {{0}}, int32 one = {{1}}, int32 side = {{{side}}}, int32 twice_side = {{{2 * side}}},
         int32[{side}, 1] odd_numbers = {{{", ".join(map(str, range(1, 2 * side, 2)))}}}, int64[1] last_axis = {{1}}>
        {{
            values = Cast<to = 1>(images)
            shape = Shape(values)
            planes = Transpose<perm = [0, 3, 1, 2]>(values)
            {_RESIZE.format(axis="rows", axis_number=1, before="planes")}
            {_RESIZE.format(axis="columns", axis_number=2, before="rows_resized")}
            resized = Transpose<perm = [0, 2, 3, 1]>(columns_resized)
        }}""")


def _rename(graph: onnx.GraphProto, prefix: str, names: dict[str, str]) -> None:
    """Puts `prefix` before every name but those in `names`, so that graphs can be joined."""
    for i, node in enumerate(graph.node):
        node.name = f"{prefix}{graph.name}/{i}"
        for values in (node.input, node.output):
            values[:] = [names.get(name, name and prefix + name) for name in values]
        for inner in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            _rename(inner, prefix, names)
    for value in (*graph.initializer, *graph.input, *graph.output):
        value.name = names.get(value.name, prefix + value.name)
    del graph.value_info[:]


def _subtract_tables(graph: onnx.GraphProto) -> None:
    """OpenCV 5 fuses an added table, such as the tokens' positions, into the product before it for one batch size.

    On a larger batch it then reads past the table's end. It leaves a subtraction alone.
    """
    tables = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    uses = collections.Counter(name for node in graph.node for name in node.input)
    for node in graph.node:
        if node.op_type == "Add" and (table := tables.get(node.input[1])) and uses[table.name] == 1:
            node.op_type = "Sub"
            table.CopyFrom(numpy_helper.from_array(-numpy_helper.to_array(table), table.name))


def _squares_as_powers(graph: onnx.GraphProto) -> None:
    """Runtimes look for that operator when they fuse a layer normalisation."""
    for node in graph.node:
        if node.op_type == "Mul" and node.input[0] == node.input[1]:
            node.op_type, node.input[1] = "Pow", f"{node.output[0]}/exponent"
            graph.initializer.append(numpy_helper.from_array(np.array(2, np.float32), node.input[1]))


def _trunk(classifier: Classifier, fixed: bool) -> onnx.ModelProto:
    resized = keras.Input(classifier.body.input_shape[1:], 1 if fixed else None)
    model = onnx_graph.convert(keras.Model(resized, halves.body(classifier)(resized)))
    graph, front, prefix = model.graph, _front(classifier.side, fixed), onnx_file.TRUNK
    graph.name = "da_keras"
    _subtract_tables(graph)
    _squares_as_powers(graph)
    _rename(graph, prefix, {"x": f"{prefix}front/resized", "y": _FEATURES})
    _rename(front, f"{prefix}front/", {"images": "images"})
    front.node.extend(graph.node)
    del graph.node[:], graph.input[:], graph.output[:]
    graph.MergeFrom(onnx.GraphProto(node=front.node, initializer=front.initializer, input=front.input))
    return model


def write(classifier: Classifier, path: Path, kept: Path | None = None, fixed: bool = False) -> Head | None:
    """Converts the head, and the trunk too unless `kept`, an earlier export, has it. Then it returns the head.

    The `fixed` form takes one resized image, for runtimes that need every shape in advance.
    """
    model = onnx_file.trunk_of(kept) if kept else _trunk(classifier, fixed)
    head, names = onnx_graph.convert(halves.head(classifier, 1 if fixed else None)), halves.names(classifier)
    _rename(head.graph, "head/", {"x": _FEATURES, **{name: name for name in names}})
    shapes = {name: [1 if fixed else "N"] for name in names}
    shapes["probabilities"].append(len(classifier.class_names))
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    model.graph.MergeFrom(onnx.GraphProto(node=head.graph.node, initializer=head.graph.initializer, output=outputs))
    del model.opset_import[:]
    model.opset_import.append(helper.make_opsetid("", onnx_graph.OPSET))
    properties = {"class_names": classifier.class_names, METADATA: classifier.metadata}
    helper.set_model_props(model, {"model_id": classifier.model_id} | {k: json.dumps(v) for k, v in properties.items()})
    onnx_file.save(model, path, kept)
    return runtimes.onnx_session(head.SerializeToString())[1] if kept else None


def _products_with_weights(source: Path) -> list[str]:
    """The trunk's, but for small kernels: they save no space, and rounding a mobile network's first ones costs most.

    The head stays in float, since it reads small differences between features.
    """
    graph = onnx.load(source).graph
    large = (tensor.name for tensor in graph.initializer if np.prod(tensor.dims) >= _SMALL_KERNEL)
    stored = {name for name in large if name.startswith(onnx_file.TRUNK)}
    return [node.name for node in graph.node if node.op_type in ("Conv", "MatMul", "Gemm") and node.input[1] in stored]


def write_int8(source: Path, path: Path, images: Iterable[np.ndarray]) -> None:
    """Quantises the products with stored weights, with activation ranges taken from `images`."""
    import_onnxruntime()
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
