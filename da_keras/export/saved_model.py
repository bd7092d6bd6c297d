"""Writes the SavedModel for TF Serving.

Its variables are the trunk's weights alone, and its head is one function of constants. So a new version of a model
links to the variables of the one before, and replaces that function in its graph.
"""

import functools
import json
import re
import shutil
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

from da_keras import files
from da_keras.classifier.metadata import METADATA
from da_keras.classifier.model import Classifier
from da_keras.classifier.runtimes import BYTES_SIGNATURE, PIXELS_SIGNATURE
from da_keras.export import halves
from da_keras.export.graph_decoder import decode_and_resize
from da_keras.export.verification import Head

_GRAPH, _VARIABLES, _EXTRAS = "saved_model.pb", "variables", "assets.extra"


def save(folder: Path, model: keras.Model | None, signatures: dict[str, tuple[Any, tf.TensorSpec]]) -> None:
    """Saves functions of a model's variables, each with the input that it takes."""
    # Tracking the model instead would store each of its layers, and its weights twice.
    module = tf.Module()
    module.weights = [variable.value for variable in model.variables] if model else []
    traced = {name: tf.function(f, autograph=False).get_concrete_function(x) for name, (f, x) in signatures.items()}
    tf.saved_model.save(module, str(folder), traced, tf.saved_model.SaveOptions(experimental_custom_gradients=False))


def _head(classifier: Classifier) -> Any:
    model = halves.head(classifier)
    weights = [(weight, weight.numpy()) for weight in model.weights]

    def da_keras_head(features: tf.Tensor) -> dict[str, tf.Tensor]:
        with keras.StatelessScope([(weight, tf.constant(value)) for weight, value in weights]):
            outputs = model(features, training=False)
        label = tf.gather(tf.constant(classifier.class_names), tf.argmax(outputs["probabilities"], axis=1))
        return {"label": label, "confidence": tf.reduce_max(outputs["probabilities"], axis=1), **outputs}

    return tf.function(da_keras_head, autograph=False).get_concrete_function(tf.TensorSpec(model.input_shape))


def _graph_and_head(folder: Path) -> tuple[Any, Any]:
    proto = saved_model_pb2.SavedModel.FromString((folder / _GRAPH).read_bytes())
    functions = proto.meta_graphs[0].graph_def.library.function
    (head,) = (each for each in functions if re.fullmatch(r"__inference_da_keras_head_\d+", each.signature.name))
    return proto, head


def _frame(metadata: dict[str, Any]) -> Any:
    """What the graph round the head depends on, besides the trunk."""
    return files.fingerprint([metadata.get("pixel_ranges"), len(metadata["class_names"]), bool(metadata.get("review"))])


def _replace_head(head: Any, kept: Path, folder: Path) -> bool:
    """Writes the graph of `kept` with this head, unless the two heads are called in different ways."""
    with files.scratch(folder.parent) as alone:
        save(alone, None, {"head": (lambda features: head(features), head.structured_input_signature[0][0])})
        new = _graph_and_head(alone)[1]
    proto, old = _graph_and_head(kept)
    if len(old.signature.input_arg) > 1 or len(new.signature.input_arg) > 1:  # It has captured a tensor.
        return False
    new.signature.name = old.signature.name
    old.CopyFrom(new)
    shutil.copytree(kept / _EXTRAS, folder / _EXTRAS)
    (folder / _GRAPH).write_bytes(proto.SerializeToString())
    return True


def _stored_head(folder: Path, names: list[str]) -> Head:
    """Runs that function of the written graph alone."""
    function, graph = _graph_and_head(folder)[1], tf.compat.v1.GraphDef()
    graph.library.function.append(function)
    graph.node.add(name="features", op="Placeholder").attr["dtype"].type = tf.float32.as_datatype_enum
    graph.node.add(name="head", op=function.signature.name, input=["features"])
    with tf.Graph().as_default():
        tf.import_graph_def(graph, name="")
        session = tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(device_count={"GPU": 0}))
    return lambda rows: session.run({name: f"head:{i}" for i, name in enumerate(names)}, {"features:0": rows})


def _write_whole(classifier: Classifier, head: Any, folder: Path) -> None:
    side = classifier.side

    @tf.function(input_signature=[tf.TensorSpec((None, side, side, 3))], autograph=False)
    def classify(resized: tf.Tensor) -> dict[str, tf.Tensor]:
        return head(classifier.body(resized, training=False))

    def from_bytes(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        read = functools.partial(decode_and_resize, side=side, ranges=classifier.runtime.ranges)
        return classify(tf.map_fn(read, image_bytes, fn_output_signature=tf.TensorSpec((side, side, 3))))

    def from_pixels(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return classify(tf.image.resize(images, (side, side), antialias=True))

    signatures = {
        BYTES_SIGNATURE: (from_bytes, tf.TensorSpec((None,), tf.string, "image_bytes")),
        PIXELS_SIGNATURE: (from_pixels, tf.TensorSpec((None, None, None, 3), tf.uint8, "images")),
    }
    save(folder, classifier.trunk, signatures)
    (folder / _EXTRAS).mkdir()
    _write_warmup(folder / _EXTRAS / "tf_serving_warmup_requests", side)


def write(classifier: Classifier, folder: Path, kept: Path | None = None) -> Head | None:
    """`kept` is an earlier export with the same trunk. Returns the head if nothing else had to be converted."""
    head = _head(classifier)
    alike = kept and _frame(json.loads((kept / _EXTRAS / METADATA).read_bytes())) == _frame(classifier.metadata)
    if not (replaced := kept and alike and _replace_head(head, kept, folder)):
        _write_whole(classifier, head, folder)
    if kept:
        for stale in (_VARIABLES, "fingerprint.pb"):
            files.remove(folder / stale)
        files.link(kept / _VARIABLES, folder / _VARIABLES)
    files.write_json(folder / _EXTRAS / METADATA, classifier.metadata)
    return _stored_head(folder, sorted(head.structured_outputs)) if replaced else None


def _write_warmup(path: Path, side: int) -> None:
    """Requests that the server replays at load. They hold a grey square, so that no user's image ships with a model."""
    grey = tf.fill((side, side, 3), tf.constant(128, tf.uint8))
    requests = [
        (BYTES_SIGNATURE, "image_bytes", tf.stack([tf.io.encode_jpeg(grey), tf.io.encode_png(grey)])),
        (PIXELS_SIGNATURE, "images", grey[None]),
    ]
    with tf.io.TFRecordWriter(str(path)) as writer:
        for signature, name, value in requests:
            record = prediction_log_pb2.PredictionLog()
            record.predict_log.request.model_spec.signature_name = signature
            record.predict_log.request.inputs[name].CopyFrom(tf.make_tensor_proto(value.numpy(), value.dtype))
            writer.write(record.SerializeToString())
