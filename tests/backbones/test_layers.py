import random

import keras
import numpy as np
import pytest
import tensorflow as tf

from da_keras.backbones import layers
from da_keras.backbones.backbone import Backbone
from da_keras.backbones.copying import working_copy
from tests.backbones.make_references import CHECKPOINTS, picture

TINY = {"small_cnn": (64 * 9, 16, 16, 32, 32, 64, 64), f"hf:{CHECKPOINTS / 'dinov2'}": None}


def statistics(x):
    tokens = np.float64(x).reshape(-1, x.shape[-1])
    tokens = (tokens - tokens.mean(1, keepdims=True)) / np.sqrt(tokens.var(1, keepdims=True) + 1e-6)
    return [tokens.mean(0), tokens.std(0)]


@pytest.mark.parametrize("name", TINY, ids=["map", "tokens"])
def test_a_trunk_gives_its_pooled_features_and_then_each_layers_statistics(name, tmp_path):
    backbone = Backbone(name, image_size=24)
    trunk, image = backbone.frozen_trunk, picture(24)
    inner = keras.Model(trunk.input, [trunk.get_layer(each).output for each in backbone.preset.layers])(image)
    parts = [backbone.with_layers(False).frozen_trunk(image)[0], *(part for x in inner for part in statistics(x))]
    assert len(parts) > 3 and tuple(map(len, parts)) == backbone.widths == (TINY[name] or backbone.widths)
    np.testing.assert_allclose(trunk(image)[0], np.concatenate(parts), atol=1.1e-3)
    trunk.save(tmp_path / "trunk.keras")
    assert layers.widths(keras.saving.load_model(tmp_path / "trunk.keras")) == backbone.widths


def test_a_layer_of_one_position_is_left_out():
    assert Backbone("small_cnn", image_size=8).widths == (64, 16, 16, 32, 32)


@pytest.mark.parametrize("precision", ["float32", "mixed_float16", "mixed_bfloat16"])
def test_a_large_flat_map_has_finite_statistics_and_gradients(precision):
    maps = keras.Input((128, 128, 64))
    model = working_copy(keras.Model(maps, layers.join(maps[:, 0, 0], [maps])), precision)
    x = np.zeros((2, 128, 128, 64), np.float32)
    x[0, ::2, :, 0] = 1000
    with tf.GradientTape() as tape:
        tape.watch(tensor := tf.constant(x))
        found = tf.cast(model(tensor), "float32")
    np.testing.assert_allclose(found[0, 64:], np.concatenate(statistics(x[0])), rtol=0.02)
    assert np.isfinite(tape.gradient(found, tensor)).all()


def test_an_untrained_trunk_follows_its_seed_and_leaves_the_hosts_generators_alone():
    python, numpy = random.getstate(), np.random.get_state()[1].copy()
    first, again, other = (Backbone("small_cnn", seed=seed).new_trunk().get_weights()[0] for seed in (1, 1, 2))
    Backbone("small_cnn", image_size=11).recipe()
    assert (first == again).all() and (first != other).any()
    assert random.getstate() == python and (np.random.get_state()[1] == numpy).all()
