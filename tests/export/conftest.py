import types

import numpy as np
import pytest
from PIL import Image

from da_keras.data.places import Places
from da_keras.export import publish
from tests.export.models import colour_classifier


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """A model whose answers are known, in every format, and some images. Do not change them."""
    run, images, rng = tmp_path_factory.mktemp("run"), tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for i in range(8):
        pixels = rng.integers(0, 60, (20 + i, 37, 3)) + 150 * np.eye(4, 3)[i % 4]
        Image.fromarray(pixels.astype(np.uint8)).save(images / f"{i}.{'png' if i % 3 else 'jpg'}")
    (classifier := colour_classifier()).save(run / "model.keras")
    publish.publish(run / "model.keras", run / "export", publish.WRITERS, sorted(images.glob("*")), Places(), int8=True)
    return types.SimpleNamespace(classifier=classifier, folder=run / "export", images=images)
