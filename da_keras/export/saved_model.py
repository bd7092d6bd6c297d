"""Writes the SavedModel for TF Serving."""

import functools
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from da_keras import files
from da_keras.classifier.metadata import METADATA
from da_keras.classifier.model import Classifier
from da_keras.classifier.runtimes import BYTES_SIGNATURE, PIXELS_SIGNATURE
from da_keras.export.graph_decoder import decode_and_resize


def scores(classifier: Classifier, resized: tf.Tensor) -> dict[str, tf.Tensor]:
    """`probabilities` and `known`, which is 1 less the column of `unknown`, if there is one."""
    probabilities, column = classifier.network(resized, training=False), classifier.runtime.unknown
    unknown = 0 * probabilities[:, 0] if column is None else probabilities[:, column]
    return {"probabilities": probabilities, "known": 1 - unknown}


def save(classifier: Classifier, folder: Path, signatures: dict[str, tuple[Any, tf.TensorSpec]]) -> None:
    """Saves functions of the classifier's network, each with the input that it takes."""
    # Tracking the model instead would store each of its layers, and its weights twice.
    module = tf.Module()
    module.weights = [variable.value for variable in classifier.network.variables]
    traced = {name: tf.function(f, autograph=False).get_concrete_function(x) for name, (f, x) in signatures.items()}
    tf.saved_model.save(module, str(folder), traced, tf.saved_model.SaveOptions(experimental_custom_gradients=False))


def write(classifier: Classifier, folder: Path) -> None:
    side = classifier.side

    @tf.function(input_signature=[tf.TensorSpec((None, side, side, 3))], autograph=False)
    def classify(resized: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = scores(classifier, resized)
        label = tf.gather(tf.constant(classifier.class_names), tf.argmax(outputs["probabilities"], axis=1))
        return {"label": label, "confidence": tf.reduce_max(outputs["probabilities"], axis=1), **outputs}

    def from_bytes(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        read = functools.partial(decode_and_resize, side=side, ranges=classifier.runtime.ranges)
        return classify(tf.map_fn(read, image_bytes, fn_output_signature=tf.TensorSpec((side, side, 3))))

    def from_pixels(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return classify(tf.image.resize(images, (side, side), antialias=True))

    signatures = {
        BYTES_SIGNATURE: (from_bytes, tf.TensorSpec((None,), tf.string, "image_bytes")),
        PIXELS_SIGNATURE: (from_pixels, tf.TensorSpec((None, None, None, 3), tf.uint8, "images")),
    }
    save(classifier, folder, signatures)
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
