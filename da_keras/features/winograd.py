"""Rewrites an ONNX graph's 3x3 convolutions as Winograd's F(4x4, 3x3), which has a quarter of the products.

Each 6x6 input tile d gives a 4x4 output tile A [(G g G') * (B d B')] A' (Lavin and Gray, 2016). The sum over
channels makes that 36 matrix products, which onnxruntime runs near the processor's peak.
"""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_B = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_A = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])

# With fewer channels the transforms cost more than they save; with smaller maps, reading the larger kernel does.
_MIN_CHANNELS = 128
_MIN_SIDE = 12


def _steps(kernel: np.ndarray, bias: np.ndarray, side: int) -> list[tuple[str, list[Any], dict[str, Any]]]:
    """A chain of (operator, inputs, attributes), in which `None` stands for the previous result."""
    filters, channels = kernel.shape[:2]
    tiles = -(-side // 4)
    padded = 4 * tiles + 2
    lines = np.arange(6)[:, None] + 4 * np.arange(tiles)
    into_tiles = (lines[:, None, :, None] * padded + lines[None, :, None, :]).ravel()
    tile, offset = np.divmod(np.arange(side), 4)
    out_of_tiles = ((offset[:, None] * 4 + offset) * tiles**2 + tile[:, None] * tiles + tile).ravel()
    transformed = np.kron(_G, _G) @ kernel.transpose(2, 3, 1, 0).reshape(9, -1)
    after = padded - side - 1
    return [
        ("Transpose", [None], {"perm": [2, 3, 0, 1]}),
        ("Pad", [None, [1, 1, 0, 0, after, after, 0, 0]], {}),
        ("Reshape", [None, [padded**2, -1]], {}),
        ("Gather", [None, into_tiles], {}),
        ("Reshape", [None, [36, -1]], {}),
        ("MatMul", [np.kron(_B, _B).astype(np.float32), None], {}),
        ("Reshape", [None, [36, -1, channels]], {}),
        ("MatMul", [None, transformed.reshape(36, channels, filters).astype(np.float32)], {}),
        ("Reshape", [None, [36, -1]], {}),
        ("MatMul", [np.kron(_A, _A).astype(np.float32), None], {}),
        ("Reshape", [None, [16 * tiles**2, -1]], {}),
        ("Gather", [None, out_of_tiles], {}),
        ("Reshape", [None, [side, side, -1, filters]], {}),
        ("Add", [None, bias], {}),
        ("Transpose", [None], {"perm": [2, 3, 0, 1]}),
    ]


def _is_plain_3x3(node: onnx.NodeProto) -> bool:
    given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    defaults = {"strides": [1, 1], "dilations": [1, 1], "group": 1}
    wanted = {**defaults, "kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}
    return node.op_type == "Conv" and {**defaults, **given} == wanted


def rewrite(model: onnx.ModelProto) -> None:
    """Replaces, in place, the convolutions on square maps that gain from it."""
    graph = model.graph
    values = onnx.shape_inference.infer_shapes(model).graph.value_info
    shapes = {value.name: [d.dim_value for d in value.type.tensor_type.shape.dim] for value in values}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        shape = shapes.get(node.input[0], []) if _is_plain_3x3(node) else []
        if not shape or shape[1] < _MIN_CHANNELS or shape[2] < _MIN_SIDE or shape[2] != shape[3]:
            nodes.append(node)
            continue
        kernel, *bias = (numpy_helper.to_array(constants[name]) for name in node.input[1:])
        previous = node.input[0]
        for i, (operator, inputs, attributes) in enumerate(
            _steps(kernel, bias[0] if bias else np.zeros(1, np.float32), shape[2])
        ):
            output = f"{node.output[0]}/winograd{i}"
            names = [previous if value is None else f"{output}/constant" for value in inputs]
            graph.initializer.extend(
                numpy_helper.from_array(np.asarray(value), f"{output}/constant")
                for value in inputs
                if value is not None
            )
            nodes.append(helper.make_node(operator, names, [output], **attributes))
            previous = output
        nodes[-1].output[0] = node.output[0]
    used = {name for node in nodes for name in node.input}
    for tensor in [tensor for tensor in graph.initializer if tensor.name not in used]:
        graph.initializer.remove(tensor)
    del graph.node[:]
    graph.node.extend(nodes)
