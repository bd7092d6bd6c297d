"""Writes the LiteRT model. Its converter cannot resize as training does, so it takes images that are resized."""

import json
import zipfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils
from tensorflow.lite.python.convert_phase import ConverterError

from da_keras import files
from da_keras.backbones.transformer import scales_channels
from da_keras.classifier.metadata import METADATA
from da_keras.classifier.model import Classifier
from da_keras.errors import UserError, brief
from da_keras.export import saved_model


def _convertible(classifier: Classifier) -> Classifier:
    """The converter takes DINOv2's scaling of each channel for a matrix product, so it is written as a plain one."""
    inner = [part for part in classifier.network.layers if isinstance(part, keras.Model)]
    if not any(scales_channels(layer) for part in inner for layer in part.layers):
        return classifier

    def call(layer: Any, *inputs: Any, **options: Any) -> Any:
        return inputs[0] * layer.get_weights()[0] if scales_channels(layer) else layer(*inputs, **options)

    network = keras.models.clone_model(classifier.network, None, lambda layer: layer, call, recursive=True)
    return Classifier(keras.Sequential([network]), classifier.metadata)


def _with_float_depthwise_kernels(converted: bytes) -> bytes:
    """XNNPACK has no depthwise convolution with int8 weights alone, and LiteRT's own is several times slower."""
    model = flatbuffer_utils.read_model_from_bytearray(bytearray(converted))
    for graph in model.subgraphs:
        for step in graph.operators:
            if model.operatorCodes[step.opcodeIndex].builtinCode != schema.BuiltinOperator.DEPTHWISE_CONV_2D:
                continue
            if (kernel := graph.tensors[step.inputs[1]]).type == schema.TensorType.INT8:
                stored = model.buffers[kernel.buffer]
                values = np.frombuffer(stored.data, np.int8).reshape(kernel.shape) * kernel.quantization.scale
                stored.data = values.astype("<f4").ravel().view(np.uint8)
                kernel.type, kernel.quantization = schema.TensorType.FLOAT32, None
    return flatbuffer_utils.convert_object_to_bytearray(model)


def write(classifier: Classifier, path: Path, int8: bool = False) -> None:
    """With `int8` the weights are stored so, and each product quantises its input as it runs."""
    classifier = _convertible(classifier)
    # Delegates for small devices need every shape fixed.
    spec = tf.TensorSpec((1, classifier.side, classifier.side, 3), name="images")
    with files.scratch(path.parent) as folder:
        saved_model.save(classifier, folder, {"serving_default": (lambda x: saved_model.scores(classifier, x), spec)})
        converter = tf.lite.TFLiteConverter.from_saved_model(str(folder))
        converter.optimizations = [tf.lite.Optimize.DEFAULT] * int8
        try:
            converted = converter.convert()
        except ConverterError as error:
            raise UserError(f"This model does not convert to LiteRT: {brief(error)}") from error
    path.write_bytes(_with_float_depthwise_kernels(converted) if int8 else converted)
    # A zip archive after the model is how LiteRT's own tools attach files.
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(METADATA, json.dumps(classifier.metadata))
        archive.writestr("labels.txt", "".join(f"{name}\n" for name in classifier.class_names))
