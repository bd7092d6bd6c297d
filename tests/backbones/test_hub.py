import json
import shutil
import time

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import constants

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


def test_siglip_fine_tunes_in_mixed_precision(domains, tmp_path):
    name = f"hf:{CHECKPOINTS / 'siglip'}"
    settings = {"backbone": name, "finetune": True, "precision": "mixed_bfloat16", "steps": 2, "warm_start": False}
    da_keras.adapt(*domains, tmp_path, **{**helpers.TINY, **settings})
    before = Backbone(name, image_size=helpers.TINY["image_size"]).new_trunk()
    after = da_keras.load_classifier(tmp_path).network.get_layer("trunk")
    for layer in ("embeddings", "1-reduce", "pool-scores"):
        assert 0 < np.abs(after.get_layer(layer).kernel - before.get_layer(layer).kernel).max() < 0.01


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


def answering(status, **headers):
    def respond(handler):
        handler.send_response(status)
        for name, value in {"Content-Length": "0", **headers}.items():
            handler.send_header(name.replace("_", "-"), value)
        handler.end_headers()

    return respond


@pytest.fixture
def hub_at(tmp_path, monkeypatch):
    """Points the Hub's client, with an empty cache and no token, at a server of the test's own."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)

    def point(url):
        monkeypatch.setenv("HF_ENDPOINT", url)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")

    return point


@pytest.mark.parametrize("name", ["resnet18", "hf:someone/model"])
@pytest.mark.parametrize(
    ("respond", "cause"),
    [
        (answering(401, X_Error_Code="GatedRepo"), "is gated: accept its terms"),
        (answering(404, X_Error_Code="RepoNotFound"), r"HF_ENDPOINT\) has no \w+/.*private"),
        (answering(404, X_Error_Code="RevisionNotFound"), "has no revision"),
        (answering(200), r"127.0.0.1:\d+ \(from HF_ENDPOINT\) answers, but not as the Hugging Face Hub"),
        (answering(404), r"HF_ENDPOINT\) answered with the HTTP status 404"),
        (lambda handler: None, r"HF_ENDPOINT\) cannot be reached"),
        (None, "HF_HUB_OFFLINE forbids"),
    ],
)
def test_a_failed_download_gives_its_true_cause(name, respond, cause, hub_at, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", respond is None)
    with helpers.serve(respond or answering(500)) as url, pytest.raises(UserError, match=cause):
        hub_at(url)
        Backbone(name).checkpoint  # noqa: B018
