import dataclasses
import functools

import keras
import numpy as np
import pytest

from da_keras.backbones.backbone import Backbone
from da_keras.backbones.presets import PRESETS, Preset
from da_keras.data import reading
from da_keras.data.cache import Cache
from da_keras.data.places import Places
from da_keras.features import extraction, reader
from tests import helpers, pictures


class Counting:
    """An extractor of mean colours, which can be made to die."""

    def __init__(self, limit=None):
        self.seen, self.limit = [], limit

    def __call__(self, entries):
        for entry in entries:
            if len(self.seen) == self.limit:
                raise KeyboardInterrupt
            self.seen.append(entry.name)
            yield entry.pixels().mean(axis=(0, 1))


def extract(root, cache, extractor):
    entries = reading.read_source(str(root), Places())[0].entries
    found = reader.feature_rows(entries, cache, lambda: extractor, "source")
    np.testing.assert_allclose(found, [entry.pixels().mean(axis=(0, 1)) for entry in entries], rtol=1e-6)
    return extractor.seen


def test_only_new_changed_or_damaged_entries_are_computed(tmp_path):
    root, cache = helpers.draw_domain(tmp_path / "source", 0, ("a", "b"), 4), Cache(tmp_path, "features")
    with pytest.raises(KeyboardInterrupt):
        extract(root, cache, Counting(limit=3))
    assert len(extract(root, cache, Counting())) == 5
    (root / "a/0_0.jpg").rename(root / "b/moved.jpg")
    assert extract(root, cache, Counting()) == []
    cut, flipped, swapped, other, *_ = cache.folder.glob("*/*")
    cut.write_bytes(cut.read_bytes()[:4])
    flipped.write_bytes(bytes([flipped.read_bytes()[0] ^ 1]) + flipped.read_bytes()[1:])
    swapped.write_bytes(other.read_bytes())
    assert len(extract(root, cache, Counting())) == 3
    (root / "a/0_1.png").write_bytes(pictures.VARIANTS["png"][0])
    assert extract(root, cache, Counting()) == ["a/0_1.png"]


def test_everything_that_affects_features_is_in_the_key(tmp_path):
    (tmp_path / "w").write_text("weights")
    base = {"name": "dinov2_small"}
    changes = [
        {},
        {"name": "dinov2_base"},
        {"image_size": 56},
        {"whole_frame": False},
        {"weights": str(tmp_path / "w")},
    ]
    changes += [{"weights": "none"}, {"weights": "none", "seed": 1}, {"seed": 1}]
    folders = [extraction.feature_cache(Backbone(**base | change), "onnxruntime").folder for change in changes]
    assert len(set(folders[:-1])) == 7
    assert folders[-1] == folders[0]


def test_a_changed_preset_has_another_key(monkeypatch):
    def build(x, activation="relu", skip=False):
        y = keras.layers.Conv2D(3, 1, activation=activation)(x)
        z = keras.layers.Conv2D(3, 1)(y)
        return keras.layers.Flatten()(keras.layers.Add()([y, keras.layers.Conv2D(3, 1)(y if skip else z), z]))

    def folder(**change):
        monkeypatch.setitem(PRESETS, "own", dataclasses.replace(Preset(build, image_size=32), **change))
        return extraction.feature_cache(Backbone("own"), "tensorflow-cpu").folder

    changes = [{}, {"mean": (1, 2, 3)}, {"std": (1, 2, 3)}]
    changes += [{"build": functools.partial(build, **change)} for change in ({"activation": "tanh"}, {"skip": True})]
    assert len({folder(**change) for change in changes}) == len(changes)
    assert folder(build=functools.partial(build)) == folder()


def test_a_cache_that_keeps_nothing_costs_no_second_extraction(tmp_path, monkeypatch):
    monkeypatch.setattr(Cache, "put", lambda *_: None)
    root = helpers.draw_domain(tmp_path / "source", 0, ("a", "b"), 2)
    assert len(extract(root, Cache(tmp_path, "features"), Counting())) == 4
