"""A vision transformer as an ONNX graph for one image, written directly.

That is far quicker than converting the Keras model, and can use onnxruntime's own operators.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import onnxruntime
import scipy.linalg
from onnx import TensorProto, helper, numpy_helper

from da_keras.backbones import LAYER_EPSILON
from da_keras.backbones.transformer import TANH_GELU, Transformer
from da_keras.features import onnx_graph

_OPSET, _IR_VERSION = 20, 9
_ONNXRUNTIME = "com.microsoft"
_ROTATED_TOGETHER = 64
_TINY = np.float32(1e-12)
_ZERO = np.uint8(128)
# Without VNNI, two products are summed in 16 bits, which 2 * 255 * 64 just fits.
_KERNEL_LEVELS = 64


def _rotation(size: int) -> np.ndarray:
    """An orthogonal matrix whose entries are all of one size."""
    signs = np.random.default_rng(0).choice([-1, 1], (size, 1))
    return (signs * scipy.linalg.hadamard(size) / size**0.5).astype(np.float32)


class _Writer:
    """Collects the nodes. A value is the name of a node's output, and tokens are rows of a matrix."""

    def __init__(self, architecture: Transformer, trunk: keras.Model, int8: bool) -> None:
        self.architecture, self.trunk, self.int8 = architecture, trunk, int8
        self.tokens = (trunk.input_shape[1] // architecture.patch) ** 2 + architecture.class_tokens
        self.rotated: dict[str, tuple[str, str]] = {}
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []
        # Kept outside the graph, which is copied several times on its way into a session.
        self.kernels: dict[str, np.ndarray] = {}

    def constant(self, value: Any) -> str:
        name, array = f"constant{len(self.initializers)}", np.asarray(value, order="C")
        if array.ndim < 2:
            self.initializers.append(numpy_helper.from_array(array, name))
            return name
        tensor = TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="memory")
        self.initializers.append(tensor)
        self.kernels[name] = array
        return name

    def op(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"value{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def weights(self, layer: str) -> list[np.ndarray]:
        return self.trunk.get_layer(layer).get_weights()

    def dense(self, x: str, layer: str, scale: Any = 1) -> str:
        kernel, *bias = (w * scale for w in self.weights(layer))
        if self.int8 and layer[0].isdigit():
            return self.op("Add", self.rounded_product(x, kernel), bias[0])
        return self.op("Gemm", x, kernel, *bias)

    def rounded(self, x: str, rotation: np.ndarray, width: int) -> tuple[str, str]:
        """The rotated tokens in 8 bits, and each one's step."""
        y = self.op("Reshape", self.op("MatMul", self.op("Reshape", x, [-1, len(rotation)]), rotation), [-1, width])
        ends = self.op("ReduceMax", y, [1]), self.op("Neg", self.op("ReduceMin", y, [1]))
        steps = self.op("Div", self.op("Max", *ends, _TINY), np.float32(127))
        zeros = np.full(self.tokens, _ZERO)
        return self.op("QuantizeLinear", y, self.op("Reshape", steps, [-1]), zeros, axis=0), steps

    def rounded_product(self, x: str, kernel: np.ndarray) -> str:
        """In int8, with a scale for each token and each column of the kernel.

        A few channels are far larger than the rest, and would leave those no levels. Rotating both factors spreads
        them over their neighbours, and leaves the product as it was (Ashkboos et al., 2024).
        """
        rotation = _rotation(math.gcd(len(kernel), _ROTATED_TOGETHER))
        kernel = (rotation.T @ kernel.reshape(-1, len(rotation), kernel.shape[1])).reshape(kernel.shape)
        steps = np.abs(kernel).max(axis=0).clip(_TINY) / _KERNEL_LEVELS
        if x not in self.rotated:
            self.rotated[x] = self.rounded(x, rotation, len(kernel))
        (y, token_steps), levels = self.rotated[x], np.rint(kernel / steps).astype(np.int8)
        y = self.op("MatMulIntegerToFloat", y, levels, np.float32(1), steps, _ZERO, domain=_ONNXRUNTIME)
        return self.op("Mul", y, token_steps)

    def norm(self, x: str, layer: str) -> str:
        return self.op("LayerNormalization", x, *self.weights(layer), epsilon=self.architecture.epsilon)

    def per_head(self, x: str, order: list[int]) -> str:
        return self.op("Transpose", self.op("Reshape", x, [0, self.architecture.heads, -1]), perm=order)

    def mix(self, scores: str, values: str) -> str:
        """From scores `[heads, queries, tokens]` to the weighted values `[queries, width]`."""
        mixed = self.op("MatMul", self.op("Softmax", scores), self.per_head(values, [1, 0, 2]))
        return self.op("Reshape", self.op("Transpose", mixed, perm=[1, 0, 2]), [0, -1])

    def attend(self, x: str, block: str, scale: Any) -> str:
        queries = self.dense(x, f"{block}-query", (self.architecture.width // self.architecture.heads) ** -0.5)
        keys, values = self.dense(x, f"{block}-key"), self.dense(x, f"{block}-value")
        scores = self.op("MatMul", self.per_head(queries, [1, 0, 2]), self.per_head(keys, [1, 2, 0]))
        return self.dense(self.mix(scores, values), f"{block}-merge", scale)

    def mlp(self, x: str, block: str, scale: Any = 1) -> str:
        approximate = "tanh" if self.architecture.activation == TANH_GELU else "none"
        hidden = self.op("Gelu", self.dense(x, f"{block}-expand"), approximate=approximate)
        return self.dense(hidden, f"{block}-reduce", scale)

    def embed(self, image: str) -> str:
        patch, rescaling = self.architecture.patch, self.trunk.layers[1]
        grid = self.trunk.input_shape[1] // patch
        x = self.op("Transpose", self.op("Reshape", image, [grid, patch, grid, patch * 3]), perm=[0, 2, 1, 3])
        scale, offset = (np.resize(np.float32(each), patch * 3) for each in (rescaling.scale, rescaling.offset))
        x = self.op("Add", self.op("Mul", x, scale), offset)
        x = self.op("Pad", self.op("Reshape", x, [grid * grid, -1]), [self.architecture.class_tokens, 0, 0, 0])
        return self.dense(x, "embeddings")

    def pool(self, x: str) -> str:
        if self.architecture.family == "siglip":
            scores = self.op("Unsqueeze", self.op("Transpose", self.dense(x, "pool-scores")), [1])
            y = self.dense(self.mix(scores, self.dense(x, "pool-value")), "pool-merge")
            return self.op("Add", y, self.mlp(self.norm(y, "pool-norm"), "pool"))
        first = self.op("Slice", x, [0], [1])
        if self.architecture.family == "vit":
            return first
        return self.op("Concat", first, self.op("ReduceMean", self.op("Slice", x, [1], [2**31]), [0]), axis=1)

    def statistics(self, x: str) -> list[str]:
        x = self.op("LayerNormalization", x, np.ones(self.architecture.width, np.float32), epsilon=LAYER_EPSILON)
        mean = self.op("ReduceMean", x, [0])
        centred = self.op("Sub", x, mean)
        variance = self.op("ReduceMean", self.op("Mul", centred, centred), [0])
        return [mean, self.op("Sqrt", self.op("Add", variance, np.float32(LAYER_EPSILON)))]

    def features(self, image: str, layers: Sequence[str]) -> str:
        x, outputs = self.embed(image), {}
        for block in map(str, range(self.architecture.depth)):
            for i, branch in enumerate((self.attend, self.mlp), start=1):
                scale = self.weights(f"{block}-layer_scale{i}")[0] if self.architecture.family == "dinov2" else 1
                x = outputs[f"{block}-add{i}"] = self.op(
                    "Add", x, branch(self.norm(x, f"{block}-norm{i}"), block, scale)
                )
        parts = [part for name in layers for part in self.statistics(outputs[name])]
        return self.op("Concat", self.pool(self.norm(x, "layernorm")), *parts, axis=1)


def open_session(
    architecture: Transformer, trunk: keras.Model, layers: Sequence[str], int8: bool = False
) -> onnxruntime.InferenceSession:
    """A session on one thread, from `x`, one image `[1, S, S, 3]` in 0..255, to the trunk's features `[1, D]`.

    With `int8`, the blocks' products with their kernels are rounded.
    """
    writer = _Writer(architecture, trunk, int8)
    output = helper.make_tensor_value_info(writer.features("x", layers), TensorProto.FLOAT, None)
    image = helper.make_tensor_value_info("x", TensorProto.FLOAT, (1, *trunk.input_shape[1:]))
    graph = helper.make_graph(writer.nodes, "trunk", [image], [output], writer.initializers)
    opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(_ONNXRUNTIME, 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    return onnx_graph.open_session(model.SerializeToString(), threads=1, weights=writer.kernels)
