"""Every architecture trains in mixed precision, saves, reloads and exports. Publishing compares the exports."""

import numpy as np
import pytest

import da_keras
from da_keras.export import publish
from tests import helpers

# resnet50 and dinov2_base are larger presets of these architectures; benchmarks/exports.py exports them too.
SIZES = {"small_cnn": 16, "resnet18": 32, "alexnet": 67, "vgg16": 32, "dinov2_small": 28}


@pytest.mark.parametrize("backbone", SIZES)
def test_contract(backbone, domains, tmp_path):
    settings = {"backbone": backbone, "image_size": SIZES[backbone], "weights": "none", "steps": 1, "batch_size": 2}
    settings |= {"precision": "mixed_bfloat16", "method": "source_only", "xla": backbone == "small_cnn"}
    da_keras.adapt(*domains, tmp_path, **{**helpers.TINY, **settings})
    classifier = da_keras.load_classifier(tmp_path)
    assert classifier.model.output_shape == (None, 3)
    assert {weight.dtype for weight in classifier.model.get_weights()} == {np.dtype("float32")}
    manifest = publish.publish(
        tmp_path / "model.keras",
        tmp_path / "export",
        ["saved_model", "onnx"],
        list(domains[1].glob("*/*"))[:2],
        classifier=classifier,
    )
    assert all(entry["parity"]["max_difference"] < 1e-4 for entry in manifest["exports"].values())
