import os

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf

from da_keras import UserError
from da_keras.backbones.backbone import Backbone
from da_keras.data.entry import Entry
from da_keras.features import bfloat16, extraction, names, onnx_graph, precision, transformer_graph, winograd
from da_keras.features.reader import FeatureReader
from tests.backbones.make_references import CHECKPOINTS, NAMES, REFERENCES, picture


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def tiny(family, cache):
    return Backbone(f"hf:{CHECKPOINTS / family}", cache=cache)


def noise(count):
    rng = np.random.default_rng(0)
    return [Entry.of_pixels(str(i), rng.integers(0, 256, (24, 24, 3), np.uint8)) for i in range(count)]


def through_keras(backbone, entries):
    return backbone.frozen_trunk(np.stack([entry.pixels() for entry in entries]).astype("float32")).numpy()


def test_siglip2_matches_transformers(tmp_path, monkeypatch):
    backbone, expected = Backbone("siglip2_base", cache=tmp_path), np.load(REFERENCES)
    assert error(backbone.frozen_trunk(picture())[:, :768], expected["siglip2_base"]) < 1e-4
    assert error(names.embed(backbone, NAMES[:1]), expected["siglip2_base_names"]) < 1e-4
    entry = Entry.of_pixels("picture", picture()[0].round().astype(np.uint8))
    (rounded,) = extraction.extractor(backbone, "int8")([entry])
    assert 1e-3 < error(rounded, through_keras(backbone, [entry])) < 0.06
    assert extraction.choose_engine(backbone, exact=False) == "int8" and FeatureReader(backbone).is_rounded


@pytest.mark.parametrize("family", ["dinov2", "siglip", "vit"])
def test_exact_features_are_the_trunks_on_any_processor(family, tmp_path, monkeypatch):
    monkeypatch.setattr(bfloat16, "supported", lambda: True)
    backbone, entries = tiny(family, tmp_path), noise(2)
    exact, quick = FeatureReader(backbone, exact=True), FeatureReader(backbone)
    expected = through_keras(backbone, entries)
    assert quick.is_rounded and not exact.is_rounded
    assert 1e-4 < error(quick.rows(entries, "source"), expected) < 0.05
    assert error(exact.rows(entries, "source"), expected) < 1e-5
    assert error(quick.exact_rows(entries), expected) < 1e-5


@pytest.mark.parametrize("sign", [1, -1])
def test_an_int8_product_cannot_overflow(sign):
    """The largest inputs against like-signed neighbours, which saturate a processor that has AVX2 alone."""
    kernel = sign * np.random.default_rng(0).uniform(0, 1, (256, 48)).astype("float32") ** 3
    levels, steps = transformer_graph.rounded_kernel(kernel)
    assert np.abs(levels).max() > 64 and np.abs(levels * steps - kernel).max() <= steps.max() / 2
    signature = "(uint8[8, 256] x, int8[256, 48] w) => (int32[8, 48] y) { y = MatMulInteger(x, w) }"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 20]> product {signature}')
    x = np.full((8, 256), 255, np.uint8)
    (found,) = onnx_graph.open_session(model.SerializeToString()).run(None, {"x": x, "w": levels})
    np.testing.assert_array_equal(found, x.astype(int) @ levels)


def test_a_transformer_is_read_without_a_keras_trunk_or_from_a_stored_one_without_its_checkpoint(tmp_path):
    backbone, other, entries = tiny("dinov2", tmp_path), tiny("dinov2", tmp_path), noise(2)
    found = list(extraction.extractor(backbone, "int8")(entries))
    assert "frozen_trunk" not in vars(backbone)
    other.frozen_trunk, other.checkpoint = backbone.frozen_trunk, None
    np.testing.assert_array_equal(found, list(extraction.extractor(other, "int8")(entries)))
    assert 1e-4 < error(np.stack(found), through_keras(backbone, entries)) < 0.05


def test_the_pooled_features_alone_come_from_the_same_cache(tmp_path, monkeypatch):
    backbone, entries = tiny("vit", tmp_path), noise(2)
    whole = FeatureReader(backbone).rows(entries, "source")
    monkeypatch.delattr(extraction, "extractor")
    pooled = FeatureReader(backbone.with_layers(False)).rows(entries, "source")
    assert whole.shape == (2, sum(backbone.widths))
    np.testing.assert_array_equal(pooled, whole[:, : backbone.widths[0]])


def test_bfloat16_folds_only_the_norms_that_it_may():
    keras.utils.set_random_seed(0)
    layers, image = keras.layers, keras.Input((8, 8, 3))

    def norm(x):
        return layers.BatchNormalization(moving_mean_initializer="ones", gamma_initializer="he_normal")(x)

    also_added = layers.Conv2D(8, 1)(layers.ReLU()(norm(layers.Conv2D(8, 3)(image))))
    trunk = keras.Model(image, layers.Flatten()(layers.Add()([also_added, norm(also_added)])))
    x = picture(8) / 255
    assert error(bfloat16.forward(trunk)(x[0]), trunk(x)) < 0.03


def test_a_gpu_rounds_unless_features_must_be_exact(tmp_path, monkeypatch):
    monkeypatch.setattr(extraction, "_has_gpu", lambda: True)
    monkeypatch.setattr(extraction, "_GPU_BATCH", 2)
    monkeypatch.setattr(tf, "function", lambda function, **_: function)  # XLA is slow to compile for a CPU.
    monkeypatch.setattr(precision, "on_gpus", lambda: "mixed_bfloat16")
    backbone, entries = tiny("siglip", tmp_path), noise(3)
    reader, expected = FeatureReader(backbone), through_keras(backbone, entries)
    assert reader.is_rounded and not FeatureReader(backbone, exact=True).is_rounded
    assert 1e-4 < error(reader.rows(entries, "source"), expected) < 0.05
    assert error(reader.exact_rows(entries), expected) < 1e-5


def test_batches_shrink_until_they_fit_and_never_use_tf32(tmp_path):
    backbone, entries, tf32 = Backbone("small_cnn", image_size=24, cache=tmp_path), noise(7), set()

    def trunk(x, training):
        tf32.add(tf.config.experimental.tensor_float_32_execution_enabled())
        if x.shape[0] > 4:
            raise tf.errors.ResourceExhaustedError(None, None, "Out of memory")
        return tf.reduce_mean(x, (1, 2))

    backbone.frozen_trunk = trunk
    found = FeatureReader(backbone).rows(entries, "source")
    np.testing.assert_allclose(found, [entry.pixels().mean(axis=(0, 1)) for entry in entries], rtol=1e-5)
    assert tf32 == {False} and tf.config.experimental.tensor_float_32_execution_enabled()


def test_features_that_overflow_are_refused(tmp_path):
    backbone = Backbone("small_cnn", image_size=24, cache=tmp_path)
    backbone.frozen_trunk = lambda x, training: tf.exp(tf.reduce_sum(x, (1, 2)))
    with pytest.raises(UserError, match="not finite"):
        FeatureReader(backbone).rows(noise(1), "source")


@pytest.mark.parametrize("side", [14, 16])
def test_winograd_equals_the_convolution(side):
    keras.utils.set_random_seed(0)
    convolution = keras.layers.Conv2D(8, 3, padding="same", bias_initializer="random_normal")
    model = keras.Sequential([keras.Input((side, side, 128)), keras.layers.ReLU(), convolution])
    environment = dict(os.environ)
    graph = onnx_graph.convert(model)
    assert os.environ == environment
    winograd.rewrite(graph)
    assert "Conv" not in {node.op_type for node in graph.graph.node}
    x = np.random.default_rng(0).normal(size=(3, side, side, 128)).astype("float32")
    np.testing.assert_allclose(
        onnx_graph.open_session(graph.SerializeToString()).run(None, {"x": x})[0], model(x), atol=1e-4
    )
