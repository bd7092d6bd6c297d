"""Writes the LiteRT model. Its converter cannot resize as training does, so it takes images that are resized."""

import json
import zipfile
from pathlib import Path

import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError

from da_keras import files
from da_keras.classifier.metadata import METADATA
from da_keras.classifier.model import Classifier
from da_keras.errors import UserError, brief
from da_keras.export import saved_model


def write(classifier: Classifier, path: Path, int8: bool = False) -> None:
    """With `int8` the weights are stored so, and each product quantises its input as it runs."""
    # Delegates for small devices need every shape fixed.
    spec = tf.TensorSpec((1, classifier.side, classifier.side, 3), name="images")
    with files.scratch(path.parent) as folder:
        saved_model.save(classifier, folder, {"serving_default": (lambda x: saved_model.scores(classifier, x), spec)})
        converter = tf.lite.TFLiteConverter.from_saved_model(str(folder))
        converter.optimizations = [tf.lite.Optimize.DEFAULT] * int8
        try:
            path.write_bytes(converter.convert())
        except ConverterError as error:
            raise UserError(f"This model does not convert to LiteRT: {brief(error)}") from error
    # A zip archive after the model is how LiteRT's own tools attach files.
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(METADATA, json.dumps(classifier.metadata))
        archive.writestr("labels.txt", "".join(f"{name}\n" for name in classifier.class_names))
