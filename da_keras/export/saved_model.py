"""Writes the SavedModel for TF Serving."""

from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

from da_keras import files
from da_keras.classifier.metadata import METADATA
from da_keras.classifier.model import Classifier
from da_keras.export.graph_decoder import decode_and_resize

BYTES_SIGNATURE = "serving_default"
PIXELS_SIGNATURE = "serving_pixels"


def write(classifier: Classifier, folder: Path) -> None:
    side, network = classifier.side, classifier.network

    @tf.function(input_signature=[tf.TensorSpec((None, side, side, 3))], autograph=False)
    def classify(resized: tf.Tensor) -> dict[str, tf.Tensor]:
        probabilities = network(resized, training=False)
        return {
            "label": tf.gather(tf.constant(classifier.class_names), tf.argmax(probabilities, axis=1)),
            "confidence": tf.reduce_max(probabilities, axis=1),
            "probabilities": probabilities,
        }

    def from_bytes(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        spec = tf.TensorSpec((side, side, 3))
        return classify(tf.map_fn(lambda data: decode_and_resize(data, side), image_bytes, fn_output_signature=spec))

    def from_pixels(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return classify(tf.image.resize(images, (side, side), antialias=True))

    signatures = {
        BYTES_SIGNATURE: (from_bytes, tf.TensorSpec((None,), tf.string, "image_bytes")),
        PIXELS_SIGNATURE: (from_pixels, tf.TensorSpec((None, None, None, 3), tf.uint8, "images")),
    }
    # Tracking the model instead would store each of its layers, and its weights twice.
    module = tf.Module()
    module.weights = [variable.value for variable in network.variables]
    traced = {
        name: tf.function(f, autograph=False).get_concrete_function(spec) for name, (f, spec) in signatures.items()
    }
    tf.saved_model.save(module, str(folder), traced)
    files.write_json(folder / "assets.extra" / METADATA, classifier.metadata)
    _write_warmup(folder / "assets.extra" / "tf_serving_warmup_requests", side)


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


def unservable_nodes(folder: Path) -> list[str]:
    """Nodes that need XLA, which TF Serving disables, or that call Python or touch files other than the weights."""
    proto = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    found = []
    for graph in (meta.graph_def for meta in proto.meta_graphs):
        for node in (*graph.node, *(node for function in graph.library.function for node in function.node_def)):
            compiled = "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b
            if compiled or node.op.startswith("Xla") or "PyFunc" in node.op or node.op in ("ReadFile", "WriteFile"):
                found.append(f"{node.name} ({'needs XLA' if compiled else node.op})")
    return found
