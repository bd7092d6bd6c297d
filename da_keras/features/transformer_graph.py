"""A vision transformer as an ONNX graph for one image, written directly from its checkpoint.

That is far quicker than converting the Keras model, and can use onnxruntime's own operators.

In int8, each token and each column of a kernel has its own scale. A few channels are far larger than the rest, and
would leave those no levels. Rotating both factors spreads them over their neighbours, and leaves the product as it was
(QuaRot; Ashkboos et al., 2024).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
from onnx import TensorProto, helper, numpy_helper

from da_keras.backbones import LAYER_EPSILON
from da_keras.backbones.backbone import Backbone
from da_keras.backbones.transformer import TANH_GELU, Transformer
from da_keras.features import onnx_graph

_OPSET, _IR_VERSION = 20, 9
_ONNXRUNTIME = "com.microsoft"
_ROTATED_TOGETHER = 64
_TINY = np.float32(1e-12)
_ZERO = np.uint8(128)


def _rotation(width: int) -> np.ndarray:
    """An orthogonal matrix whose entries are all of one size, for runs of channels that divide `width`."""
    size = math.gcd(width, _ROTATED_TOGETHER)
    signs = np.random.default_rng(0).choice([-1, 1], (size, 1))
    return (signs * scipy.linalg.hadamard(size) / size**0.5).astype(np.float32)


def rounded_kernel(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its levels in int8, and each column's step.

    Without VNNI, x86 adds the products of two neighbouring rows in 16 bits. So two such levels may add up to 128 at
    most, after rounding, which leaves half the squared error that weights of 7 bits would.
    """
    pairs = kernel[:-1:2] + kernel[1::2]
    steps = np.maximum(np.abs(kernel).max(axis=0), np.abs(pairs).max(axis=0)).clip(_TINY) / 127
    return np.rint(kernel / steps).astype(np.int8), steps


class _Writer:
    """Collects the nodes. A value is the name of a node's output, and tokens are rows of a matrix."""

    def __init__(self, architecture: Transformer, tokens: int, weights: Callable[[str], Any], int8: bool) -> None:
        self.architecture, self.tokens, self.weights, self.int8 = architecture, tokens, weights, int8
        self.head_width = architecture.width // architecture.heads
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

    def dense(self, x: str, layer: str) -> str:
        return self.op("Gemm", x, *self.weights(layer))

    def product(self, x: str, kernel: np.ndarray, bias: np.ndarray, rotated: np.ndarray | None = None) -> str:
        """One of a block's four. `rotated` is the rotation that `x` has been through already, if any."""
        rotation = _rotation(len(kernel)) if rotated is None else rotated
        if self.int8 or rotated is not None:
            kernel = (rotation.T @ kernel.reshape(-1, len(rotation), kernel.shape[1])).reshape(kernel.shape)
        if not self.int8:
            return self.op("Gemm", x, kernel, bias)
        if rotated is None:
            x = self.op("MatMul", self.op("Reshape", x, [-1, len(rotation)]), rotation)
            x = self.op("Reshape", x, [-1, len(kernel)])
        ends = self.op("ReduceMax", x, [1]), self.op("Neg", self.op("ReduceMin", x, [1]))
        token_steps = self.op("Div", self.op("Max", *ends, _TINY), np.float32(127))
        x = self.op("QuantizeLinear", x, self.op("Reshape", token_steps, [-1]), np.full(self.tokens, _ZERO), axis=0)
        levels, steps = rounded_kernel(kernel)
        y = self.op("MatMulIntegerToFloat", x, levels, np.float32(1), steps, _ZERO, domain=_ONNXRUNTIME)
        return self.op("Add", self.op("Mul", y, token_steps), bias)

    def norm(self, x: str, layer: str) -> str:
        return self.op("LayerNormalization", x, *self.weights(layer), epsilon=self.architecture.epsilon)

    def gelu(self, x: str) -> str:
        return self.op("Gelu", x, approximate="tanh" if self.architecture.activation == TANH_GELU else "none")

    def attend(self, x: str, block: int, scale: Any) -> str:
        """The values come out of their kernel rotated, which attention passes on to the last product for free."""
        rotation = _rotation(self.head_width)
        queries = [w * self.head_width**-0.5 for w in self.weights(f"{block}-query")]
        values = [(w.reshape(-1, len(rotation)) @ rotation).reshape(w.shape) for w in self.weights(f"{block}-value")]
        kernel, bias = map(np.hstack, zip(queries, self.weights(f"{block}-key"), values, strict=True))
        y = self.op("Reshape", self.product(x, kernel, bias), [self.tokens, 3, -1, self.head_width])
        y = self.op("Transpose", y, perm=[1, 2, 0, 3])
        q, k, v = (self.op("Gather", y, i) for i in range(3))
        scores = self.op("MatMul", q, self.op("Transpose", k, perm=[0, 2, 1]))
        mixed = self.op("Transpose", self.op("MatMul", self.op("Softmax", scores), v), perm=[1, 0, 2])
        kernel, bias = (w * scale for w in self.weights(f"{block}-merge"))
        return self.product(self.op("Reshape", mixed, [0, -1]), kernel, bias, rotation)

    def mlp(self, x: str, block: int, scale: Any) -> str:
        hidden = self.gelu(self.product(x, *self.weights(f"{block}-expand")))
        return self.product(hidden, *(w * scale for w in self.weights(f"{block}-reduce")))

    def embed(self, image: str, backbone: Backbone) -> str:
        patch, grid = self.architecture.patch, backbone.size // self.architecture.patch
        x = self.op("Transpose", self.op("Reshape", image, [grid, patch, grid, patch * 3]), perm=[0, 2, 1, 3])
        mean, std = (
            np.resize(np.array(each, np.float32), patch**2 * 3) for each in (backbone.preset.mean, backbone.preset.std)
        )
        x = self.op("Div", self.op("Sub", self.op("Reshape", x, [grid * grid, -1]), mean), std)
        return self.dense(self.op("Pad", x, [self.architecture.class_tokens, 0, 0, 0]), "embeddings")

    def pool_by_attention(self, x: str) -> str:
        """The tokens are mixed before the values' kernel, which then multiplies one row a head."""
        weights = self.op("Softmax", self.op("Transpose", self.dense(x, "pool-scores")))
        kernel, bias = self.weights("pool-value")
        kernel = kernel.reshape(len(kernel), -1, self.head_width).swapaxes(0, 1)
        y = self.op("MatMul", self.op("Unsqueeze", self.op("MatMul", weights, x), [1]), kernel)
        y = self.dense(self.op("Add", self.op("Reshape", y, [1, -1]), bias), "pool-merge")
        hidden = self.gelu(self.dense(self.norm(y, "pool-norm"), "pool-expand"))
        return self.op("Add", y, self.dense(hidden, "pool-reduce"))

    def pool(self, x: str) -> str:
        if self.architecture.family == "siglip":
            return self.pool_by_attention(x)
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

    def features(self, image: str, backbone: Backbone) -> str:
        x, outputs = self.embed(image, backbone), {}
        for block in range(self.architecture.depth):
            for i, branch in enumerate((self.attend, self.mlp), start=1):
                scale = self.weights(f"{block}-layer_scale{i}")[0] if self.architecture.family == "dinov2" else 1
                y = branch(self.norm(x, f"{block}-norm{i}"), block, scale)
                x = outputs[f"{block}-add{i}"] = self.op("Add", x, y)
        parts = [part for name in backbone.preset.layers for part in self.statistics(outputs[name])]
        return self.op("Concat", self.pool(self.norm(x, "layernorm")), *parts, axis=1)


def open_session(backbone: Backbone, int8: bool = False) -> Any:
    """A session on one thread, from `x`, one image `[1, S, S, 3]` in 0..255, to the features `[1, D]` of all layers.

    With `int8`, the blocks' products with their kernels are rounded.
    """
    architecture = backbone.preset.build
    assert isinstance(architecture, Transformer)
    tokens = (backbone.size // architecture.patch) ** 2 + architecture.class_tokens
    with backbone.transformer_weights(tokens) as weights:
        writer = _Writer(architecture, tokens, weights, int8)
        shape = (1, sum(backbone.with_layers(True).widths))
        output = helper.make_tensor_value_info(writer.features("x", backbone), TensorProto.FLOAT, shape)
        image = helper.make_tensor_value_info("x", TensorProto.FLOAT, (1, backbone.size, backbone.size, 3))
        graph = helper.make_graph(writer.nodes, "trunk", [image], [output], writer.initializers)
        opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(_ONNXRUNTIME, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return onnx_graph.open_session(model.SerializeToString(), threads=1, weights=writer.kernels)
