import dataclasses
import shutil

import numpy as np
import pytest
import safetensors.numpy

from da_keras import UserError
from da_keras.backbones import hub, text
from da_keras.backbones.backbone import Backbone
from da_keras.backbones.presets import PRESETS
from da_keras.backbones.weights import WebFile
from da_keras.features import names
from tests import helpers
from tests.backbones.make_references import CHECKPOINTS, NAMES, REFERENCES

SIGLIP = CHECKPOINTS / "siglip"


def test_names_match_transformers_and_are_read_once(tmp_path, monkeypatch):
    monkeypatch.setattr(names, "_NAMES_AT_ONCE", 2)
    backbone, expected = Backbone(f"hf:{SIGLIP}", cache=tmp_path), np.load(REFERENCES)["tiny_names"]
    np.testing.assert_allclose(names.embed(backbone, NAMES), expected, atol=1e-5)
    monkeypatch.delattr(text, "Encoder")
    again = names.embed(backbone, ["MUG", "Back_Pack", "back-pack\udcff"])
    np.testing.assert_allclose(again, expected[[1, 0, 0]], atol=1e-5)


def test_there_are_none_without_a_pretrained_text_tower(tmp_path):
    state = safetensors.numpy.load_file(SIGLIP / "model.safetensors")
    safetensors.numpy.save_file({n: t for n, t in state.items() if n.startswith("vision")}, tmp_path / "vision")
    assert names.embed(Backbone("resnet18"), NAMES) is None
    assert names.embed(Backbone("siglip2_base", weights="none"), NAMES) is None
    assert names.embed(Backbone(f"hf:{SIGLIP}", weights=str(tmp_path / "vision")), NAMES) is None


def test_without_a_download_the_tokenizer_must_be_beside_the_weights(tmp_path, monkeypatch, caplog):
    weights, preset = str(shutil.copy(SIGLIP / "model.safetensors", tmp_path)), hub.preset(str(SIGLIP))
    with helpers.serve(lambda handler: helpers.reply(handler, b"", 404)) as url:
        tower = dataclasses.replace(preset.text, tokenizer=WebFile(f"{url}/tokenizer.json", "0" * 64))
        monkeypatch.setitem(PRESETS, "tiny", dataclasses.replace(preset, text=tower))
        with pytest.raises(UserError, match="Cannot get the tokenizer"):
            names.embed(Backbone("tiny", cache=tmp_path), NAMES)
        assert names.embed(Backbone("tiny", weights, cache=tmp_path), NAMES) is None
    assert str(tmp_path / "tokenizer.json") in caplog.text
    shutil.copy(SIGLIP / "tokenizer.json", tmp_path)
    found = names.embed(Backbone("tiny", weights, cache=tmp_path), NAMES)
    np.testing.assert_allclose(found, np.load(REFERENCES)["tiny_names"], atol=1e-5)


def test_folders_names_are_read_as_words():
    expected = {
        "AnnualCrop": "annual crop",
        "001.Black_footed_Albatross": "black footed albatross",
        "n02085620-Chihuahua": "chihuahua",
        "Tomato___Late_blight": "tomato late blight",
        "03 - USBStick": "usb stick",
        "Cre\u0300meBrûlée": "crème brûlée",
        "iPhone": "iphone",
        "DVDs": "dvds",
        "milk_1.5_litres": "milk 1.5 litres",
        "3D_printer": "3d printer",
        "747-400": "747 400",
        "7": "7",
        "10_euro": "10 euro",
        "20_euro": "20 euro",
    }
    assert dict(zip(expected, names.words(list(expected)), strict=True)) == expected
