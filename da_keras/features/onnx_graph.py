"""Keras models as ONNX graphs, and sessions to run them."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
import tensorflow as tf

from da_keras.features import environment

OPSET = 18


def _erfc(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """GELU needs Erfc, which ONNX lacks."""
    one = graph.make_const(f"{name}/one", np.ones((), np.float32))
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], graph.make_node("Erf", list(node.input)).output[0]])


def convert(model: keras.Model) -> onnx.ModelProto:
    """Converts a float32 model whose one input is named `x`. One output is named `y`, and a dict's keep their names."""
    import tf2onnx

    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    # tf2onnx copies every constant many times over, so dense kernels go through it as inputs and are attached after.
    kernels = {f"kernel{i}": weight for i, weight in enumerate(model.weights) if len(weight.shape) == 2}

    def forward(x: tf.Tensor, values: list[tf.Tensor]) -> dict[str, tf.Tensor]:
        with keras.StatelessScope(list(zip(kernels.values(), values, strict=True))):
            return y if isinstance(y := model(x, training=False), dict) else {"y": y}

    signature = [
        tf.TensorSpec(model.input_shape, name="x"),
        [tf.TensorSpec(w.shape, name=n) for n, w in kernels.items()],
    ]
    # Only this keeps tf2onnx from copying the whole graph before each of its passes.
    with environment.default("TF2ONNX_CATCH_ERRORS", "false"):
        proto, _ = tf2onnx.convert.from_function(
            tf.function(forward, autograph=False), signature, OPSET, custom_op_handlers={"Erfc": (_erfc, [])}
        )
    del proto.graph.input[1:]
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(w.numpy(), name) for name, w in kernels.items())
    return proto


def open_session(model: Path | bytes, threads: int = 0, weights: Mapping[str, np.ndarray] | None = None) -> Any:
    """A CPU session. With `threads=0` onnxruntime uses every core. `weights` are the model's external tensors."""
    onnxruntime = environment.import_onnxruntime()
    options = onnxruntime.SessionOptions()
    if weights:
        # Our kernels cannot overflow, so they need no guard against it, which would halve the speed.
        options.add_session_config_entry("session.x64quantprecision", "0")
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
        options.add_external_initializers(list(weights), values)
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
