"""Image files through a Keras model by way of the feature cache, against the model itself."""

import dataclasses

import numpy as np
import pytest
from PIL import Image

from da_keras.backbones import hub
from da_keras.backbones.backbone import Backbone
from da_keras.backbones.presets import PRESETS
from da_keras.classifier import cached, observation
from da_keras.classifier.model import Classifier
from da_keras.data import collection
from da_keras.data.entry import as_entries
from da_keras.data.places import Places
from da_keras.features import extraction
from da_keras.features.reader import FeatureReader
from tests import helpers, pictures
from tests.export.models import colour_classifier, on_backbone


def files_of(folder, arrays):
    for i, array in enumerate(arrays):
        Image.fromarray(array).save(folder / f"{i:03}.png")
    return as_entries(sorted(folder.glob("*.png")))


def test_the_runs_rounded_features_are_reused_and_decide_as_the_model_does(tmp_path, monkeypatch):
    preset = hub.preset(str(helpers.ROOT / "tests/backbones/checkpoints/siglip"))
    monkeypatch.setitem(PRESETS, "tiny", dataclasses.replace(preset, int8=True))
    images = np.random.default_rng(0).integers(0, 256, (300, 3, 3, 3), np.uint8)
    entries, places, model = files_of(tmp_path, images), Places(tmp_path / "cache"), on_backbone("tiny", images[:20])
    checked = sorted(collection.check(entries, "target", places).entries, key=lambda entry: entry.name)
    in_run = FeatureReader(Backbone("tiny", cache=places.cache)).rows(checked, "target")
    engines, extractor = [], extraction.extractor
    monkeypatch.setattr(extraction, "extractor", lambda *given: engines.append(given[1]) or extractor(*given))
    for _ in range(2):
        seen, expected = observation.observe(model.runtime, entries, places), model.predict(images)
        assert engines == ["onnxruntime"] and seen.entries == checked
    np.testing.assert_array_equal(seen.features, in_run)
    assert 1e-4 < np.abs(seen.probabilities - expected.probabilities).max() < 0.1
    np.testing.assert_array_equal(seen.probabilities.argmax(axis=1), expected.probabilities.argmax(axis=1))
    np.testing.assert_array_equal(model.review(seen.probabilities), expected.review)
    few = [reading.result for reading in observation.stream(model.runtime, entries[:5], places)]
    np.testing.assert_allclose(few, expected.probabilities[:5], atol=1e-4)


def test_any_other_trunk_reads_an_image_once_whatever_its_head(tmp_path, monkeypatch):
    entries = files_of(tmp_path, np.random.default_rng(0).integers(0, 256, (5, 9, 9, 3), np.uint8))
    entries[1].path.write_text("not a picture")
    check = cached.CachedClassifier.checked

    def lose_one(self, given):
        results = check(self, given)
        entries[3].path.unlink(missing_ok=True)
        return results

    monkeypatch.setattr(cached.CachedClassifier, "checked", lose_one)
    for model in (colour_classifier(), colour_classifier(5)):
        seen = observation.observe(model.runtime, entries, Places(tmp_path / "cache"))
        assert [entry for entry, _ in seen.unreadable] == entries[1::2] and seen.features.shape == (3, 240)
        np.testing.assert_allclose(seen.probabilities, model.predict(entries[::2]).probabilities, atol=1e-5)
        monkeypatch.setattr(cached.CachedClassifier, "_extract", None)


@pytest.mark.parametrize(
    "ranges",
    [
        {"pixel_ranges": {"uint16": [0, 8000]}},
        {"pixel_ranges": {}},
        {"pixel_ranges": {}, "camera_ranges": [["uint16", 0, 6000], ["uint16", 0, 60000]]},
    ],
)
def test_deep_images_get_the_range_that_the_model_gives_them(tmp_path, ranges):
    model = colour_classifier()
    runtime = Classifier(model.model, {**model.metadata, **ranges}).runtime
    entries = files_of(tmp_path, [pictures.GREY.astype("u2") * gain for gain in (4, 16)])
    found = observation.observe(runtime, entries, Places()).probabilities
    np.testing.assert_allclose(found, runtime.predict(entries).probabilities, atol=1e-5)
