import json
import shutil

import huggingface_hub
import numpy as np
import pytest

import da_keras
from da_keras import UserError
from da_keras.backbones.backbone import Backbone
from da_keras.backbones.presets import PRESETS
from tests import helpers
from tests.backbones.make_references import CHECKPOINTS, REFERENCES, TINY_SIDES, picture


def edited(folder, name="config.json", **changes):
    shutil.copytree(CHECKPOINTS / "vit", folder)
    (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))
    return f"hf:{folder}"


@pytest.mark.parametrize("side", TINY_SIDES)
@pytest.mark.parametrize("family", ["dinov2", "siglip", "vit"])
def test_a_folder_matches_transformers(family, side):
    backbone = Backbone(f"hf:{CHECKPOINTS / family}", image_size=None if side == TINY_SIDES[0] else side)
    expected = np.load(REFERENCES)[f"tiny_{family}_{side}"]
    np.testing.assert_allclose(backbone.new_trunk()(picture(side))[:, : backbone.widths[0]], expected, atol=1e-4)


@pytest.mark.parametrize("name", ["dinov2_small", "siglip2_base"])
def test_a_repository_is_read_as_its_preset_and_then_needs_no_network(name, monkeypatch):
    preset = PRESETS[name]
    address = f"hf:{preset.download.repository}"
    Backbone(address)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)
    found = Backbone(address).preset
    assert (found.build, found.image_size, bool(found.text)) == (preset.build, preset.image_size, bool(preset.text))
    np.testing.assert_allclose([found.mean, found.std], [preset.mean, preset.std])


def test_siglip_fine_tunes_in_mixed_precision_and_exports(domains, tmp_path):
    name = f"hf:{CHECKPOINTS / 'siglip'}"
    settings = {"backbone": name, "finetune": True, "precision": "mixed_bfloat16", "steps": 2, "warm_start": False}
    da_keras.adapt(*domains, tmp_path, **{**helpers.TINY, **settings, "export": "onnx"})
    before = Backbone(name, image_size=helpers.TINY["image_size"]).new_trunk()
    after = da_keras.load_classifier(tmp_path).network.get_layer("trunk")
    for layer in ("embeddings", "1-reduce", "pool-scores"):
        assert 0 < np.abs(after.get_layer(layer).kernel - before.get_layer(layer).kernel).max() < 0.01
    assert (tmp_path / "export/model.onnx").exists()


def test_the_id_follows_the_content_and_not_the_place(tmp_path):
    names = [f"hf:{CHECKPOINTS / 'vit'}", edited(tmp_path / "moved"), edited(tmp_path / "a", num_attention_heads=2)]
    names += [edited(tmp_path / "b", "preprocessor_config.json", image_mean=[0, 0, 0]), edited(tmp_path / "c")]
    shutil.copy(CHECKPOINTS / "dinov2/model.safetensors", tmp_path / "c")
    first, moved, *others = (Backbone(name).weights_id for name in names)
    assert first == moved and len({first, *others}) == 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "clip"}, "model_type is 'clip'"),
        ({"hidden_act": "relu"}, "hidden_act=relu is not supported"),
        ({"num_channels": 1}, "num_channels=1 is not supported"),
        ({"num_attention_heads": 0}, "configuration is damaged"),
        ({"hidden_size": "wide"}, "configuration is damaged"),
        ({"hidden_size": 30000}, "million weights"),
        ({"num_hidden_layers": 1}, "do not fit its architecture"),
    ],
)
def test_an_unsupported_checkpoint_is_explained(changes, message, tmp_path):
    with pytest.raises(UserError, match=message):
        Backbone(edited(tmp_path / "model", **changes)).new_trunk()


def test_pickled_weights_are_not_read(tmp_path):
    name = edited(tmp_path / "model")
    (tmp_path / "model/model.safetensors").rename(tmp_path / "model/pytorch_model.bin")
    with pytest.raises(UserError, match=r"has no model\.safetensors"):
        Backbone(name)
    with pytest.raises(UserError, match="is not a folder"):
        Backbone(f"hf:{tmp_path}/missing")
