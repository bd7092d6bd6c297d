import types

import keras
import numpy as np
import pytest
from keras import layers
from PIL import Image

from da_keras.classifier.model import Classifier
from da_keras.export import publish

METADATA = {
    "format_version": 2,
    "class_names": ["red", "green", "blue", "unknown"],
    "class_count": 3,
    "unknown_column": 3,
    "class_numbers": {},
    "side": 16,
    "crop": 16,
    "pixel_ranges": {"uint16": [0, 4095]},
    "backbone": {"name": "colours"},
}


def colour_classifier():
    """Its logits are the mean red, green and blue over 32, and 2 for unknown. The wide layers give int8 work."""
    parts = [layers.GlobalAveragePooling2D(), layers.Dense(240), layers.Dense(240), layers.Dense(4, "softmax")]
    network = keras.Sequential([keras.Input((16, 16, 3)), *parts], name="network")
    spread = np.tile(np.eye(3, 4), (80, 1))
    network.set_weights([spread.T[:3] / 32, np.zeros(240), np.eye(240), np.zeros(240), spread / 80, 2 * np.eye(4)[3]])
    images = keras.Input((None, None, 3), dtype="uint8")
    return Classifier(keras.Model(images, network(layers.Resizing(16, 16, antialias=True)(images))), METADATA)


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """A model whose answers are known, in every format, and some images. Do not change them."""
    run, images, rng = tmp_path_factory.mktemp("run"), tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for i in range(8):
        pixels = rng.integers(0, 60, (20 + i, 37, 3)) + 150 * np.eye(4, 3)[i % 4]
        Image.fromarray(pixels.astype(np.uint8)).save(images / f"{i}.{'png' if i % 3 else 'jpg'}")
    (classifier := colour_classifier()).save(run / "model.keras")
    formats = ["saved_model", "onnx", "tflite"]
    publish.publish(run / "model.keras", run / "export", formats, sorted(images.glob("*")), int8=True)
    return types.SimpleNamespace(classifier=classifier, folder=run / "export", images=images)
