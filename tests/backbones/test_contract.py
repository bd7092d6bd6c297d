"""Every architecture trains with a GPU's settings, resumes with a CPU's, saves, reloads and exports."""

import dataclasses
import functools

import numpy as np
import pytest

import da_keras
from da_keras.backbones import presets, resnet
from da_keras.backbones.transformer import TANH_GELU, Transformer
from tests import helpers
from tests.training.conditions import op_determinism, stopped_after

SHAPE = {"width": 16, "depth": 1, "heads": 2, "hidden": 32, "patch": 8}
# Each with the fewest layers that hold all its kinds; VGG has no others.
TINY = {
    "resnet50": {"build": functools.partial(resnet.build, depths=(1,), bottleneck=True), "layers": ("layer1-0",)},
    "alexnet": {"own_fc7": False, "sizes": range(51, 52), "layers": ("pool1",)},
    "dinov2_small": vars(presets.of_transformer(Transformer("dinov2", **SHAPE))),
    "siglip2_base": vars(presets.of_transformer(Transformer("siglip", **SHAPE, activation=TANH_GELU))),
}


@pytest.mark.parametrize("backbone", TINY)
def test_contract(backbone, domains, tmp_path, monkeypatch, caplog):
    preset = dataclasses.replace(presets.PRESETS[backbone], **TINY[backbone])
    monkeypatch.setitem(presets.PRESETS, backbone, preset)
    settings = {**helpers.TINY, "backbone": backbone, "image_size": preset.sizes[0], "weights": "none"}
    settings |= {"method": "source_only", "steps": 1, "batch_size": 2, "export": "saved_model,onnx,tflite"}
    precision = "mixed_float16" if backbone in ("resnet50", "siglip2_base") else "mixed_bfloat16"
    with op_determinism(), stopped_after("source_only", 1):
        da_keras.adapt(*domains, tmp_path, **settings, precision=precision, xla=True)
    with np.load(next(tmp_path.glob("checkpoints/source_only/*"))) as checkpoint:
        trained = {value.tobytes() for value in checkpoint.values()}
    da_keras.adapt(*domains, tmp_path, **settings, precision="float32")  # It refuses an export that disagrees.
    assert "damaged" not in caplog.text
    trunk = da_keras.load_classifier(tmp_path).model.get_layer("network").get_layer("trunk")
    assert all(weight.dtype == np.float32 and weight.tobytes() in trained for weight in trunk.get_weights())
