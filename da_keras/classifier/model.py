"""`model.keras`: the target classifier alone, with its preprocessing and class names."""

import dataclasses
import functools
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from da_keras import files
from da_keras.backbones.backbone import Backbone
from da_keras.classifier import rule
from da_keras.classifier.metadata import FORMAT_VERSION, METADATA, check_format
from da_keras.classifier.runtime import Predictions, Runtime
from da_keras.data.classes import Classes
from da_keras.data.entry import Entry, shared_ranges
from da_keras.data.unknown import output_names
from da_keras.errors import UserError, brief
from da_keras.selection.decision import Decision
from da_keras.training.tower import Tower


@dataclasses.dataclass(frozen=True)
class Classifier:
    """A model from uint8 images `[N, H, W, 3]` of any size to probabilities, and what is known about it."""

    model: keras.Model
    metadata: dict[str, Any]

    @property
    def class_names(self) -> list[str]:
        return self.metadata["class_names"]

    @property
    def side(self) -> int:
        """The side of the square to which images are first resized."""
        return self.metadata["side"]

    @property
    def network(self) -> keras.Model:
        """Everything after the resizing."""
        return self.model.get_layer("network")

    @functools.cached_property
    def runtime(self) -> Runtime:
        model, signature = self.model, [tf.TensorSpec((None, None, None, 3), tf.uint8)]
        forward = tf.function(lambda x: model(x, training=False), input_signature=signature, autograph=False)
        return Runtime(self.metadata, lambda images: forward(images).numpy())

    def predict(self, images: Any) -> Predictions:
        """What `python -m da_keras.predict` gives, for one or many paths, arrays or PIL images.

        Raises:
            UserError: with the name of the first image that cannot be read.
        """
        return self.runtime.predict(images)

    def save(self, path: Path) -> None:
        with files.atomic(path) as temporary:
            self.model.save(temporary)
            with zipfile.ZipFile(temporary, "a") as archive:
                archive.writestr(METADATA, json.dumps(self.metadata))


def assemble(
    tower: Tower, decision: Decision, backbone: Backbone, classes: Classes, target: Sequence[Entry] = ()
) -> Classifier:
    """`target` holds the checked target images, whose range of values the classifier keeps."""
    resized = keras.Input((backbone.side, backbone.side, 3))
    features = (tower.trunk or backbone.frozen_trunk)(layers.Cropping2D(backbone.margin)(resized))
    network = keras.Model(resized, rule.probabilities(decision, features, tower.head(features)["fc8"]), name="network")
    images = keras.Input((None, None, 3), dtype="uint8", name="images")
    resize = layers.Resizing(backbone.side, backbone.side, antialias=True)
    metadata = {
        "format_version": FORMAT_VERSION,
        "class_names": output_names(classes.names, network.output_shape[-1]),
        "class_count": len(classes.names),
        "unknown_column": decision.unknown,
        "class_numbers": dict(classes.numbers),
        "side": backbone.side,
        "crop": backbone.size,
        "pixel_ranges": shared_ranges(target),
        "camera_ranges": [list(levels) for levels in sorted({entry.range for entry in target if entry.range})],
        "backbone": {"name": backbone.name, "weights": backbone.weights_id, "licence": backbone.licence()},
    }
    return Classifier(keras.Model(images, network(resize(images)), name="classifier"), metadata)


def load_classifier(path: str | Path) -> Classifier:
    """Opens a run directory or its `model.keras`. Keras's safe mode stays on, so no code in the file runs."""
    path = Path(path) / "model.keras" if Path(path).is_dir() else Path(path)
    if not path.exists():
        raise UserError(f"{path} does not exist. If its run is unfinished, repeat the train command.")
    try:
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise ValueError(f"{damaged} fails its checksum")
            metadata = json.loads(archive.read(METADATA))
        check_format(metadata, path)
        return Classifier(keras.saving.load_model(path, compile=False, safe_mode=True), metadata)
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError) as error:
        if isinstance(error, UserError):
            raise
        raise UserError(f"{path} is damaged, or is not a da_keras classifier: {brief(error)}") from error
