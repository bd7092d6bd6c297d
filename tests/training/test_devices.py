"""What a GPU brings, as far as a CPU can show it."""

import os

import keras
import numpy as np
import pytest
import tensorflow as tf

from da_keras.data.batches import Inputs
from da_keras.training import devices, trainer
from da_keras.training.pooling import with_sliced_pooling
from da_keras.training.tower import Tower
from tests import helpers
from tests.training.conditions import op_determinism, stopped_after

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), np.uint8)


def train(folder, **settings):
    saving = trainer.Trainer(devices.discover(), folder / "checkpoints", folder / "logs")
    learner = helpers.learner_on(IMAGES, saving, image_size=8, steps=6, batch_size=4, **settings)
    tower = learner.fit("stage", learner.new_tower(3), Inputs(IMAGES, np.arange(12, dtype="int32") % 3, IMAGES))
    return np.concatenate([weight.ravel() for weight in tower.joined().get_weights()])


def test_adamw_with_a_loss_scale_resumes_exactly(tmp_path):
    settings = {"precision": "mixed_float16", "optimizer": "adamw"}
    with op_determinism():
        with stopped_after("stage", 5):
            train(tmp_path, **settings)
        first = train(tmp_path, **settings)
        np.testing.assert_array_equal(first, train(tmp_path / "undisturbed", **settings))


def test_a_checkpoint_resumes_in_another_precision(tmp_path, caplog):
    for precision, step in (("mixed_float16", 2), ("float32", 4)):
        with caplog.at_level("INFO", "da_keras"), stopped_after("stage", step):
            train(tmp_path, precision=precision)
    with caplog.at_level("INFO", "da_keras"):
        weights = train(tmp_path, precision="mixed_float16")
    assert "at step 2." in caplog.text and "at step 4." in caplog.text and "damaged" not in caplog.text
    np.testing.assert_allclose(weights, train(tmp_path / "undisturbed"), atol=5e-3)


@pytest.mark.parametrize("pooling", [(2, 2, "valid"), (3, 2, "valid"), ((3, 2), (2, 3), "same")])
def test_sliced_pooling_is_max_pooling(pooling):
    model = keras.Model(x := keras.Input((8, 7, 2)), keras.layers.MaxPooling2D(*pooling)(x))
    x = tf.constant(np.random.default_rng(0).integers(-9, 0, (3, 8, 7, 2)), tf.float32)  # With ties.
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        ours, theirs = with_sliced_pooling(model)(x), model(x)
    np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(tape.gradient(ours, x), tape.gradient(theirs, x))


def test_the_host_reads_the_device_only_when_it_logs(monkeypatch):
    reads, read = [], type(tf.constant(0)).numpy
    xs, ys, xt, _ = helpers.clusters(0)
    learner = helpers.learner_on(xs, steps=200)
    tower = learner.new_tower(4)
    monkeypatch.setattr(type(tf.constant(0)), "numpy", lambda tensor: reads.append(tensor.shape) or read(tensor))
    learner.fit("stage", tower, Inputs(xs, ys, xt))
    assert reads.count((20, 3)) == 10 and (3,) not in reads


def test_features_are_traced_once_and_computed_without_tf32(tmp_path, caplog):
    traces, tf32 = [], []

    def note(x):
        traces.append(x)
        enabled = tf.config.experimental.tensor_float_32_execution_enabled
        with tf.control_dependencies([tf.numpy_function(lambda: tf32.append(enabled()) or True, [], tf.bool)]):
            return tf.reduce_mean(x, (1, 2))

    trunk = keras.Model(x := keras.Input((8, 8, 3)), keras.layers.Lambda(note, (3,))(x))
    for _ in range(6):
        tower = Tower(None, trunk)
        for count in (1, 5, 12):
            np.testing.assert_allclose(tower.features(IMAGES[:count], "", tmp_path), IMAGES[:count].mean(axis=(1, 2)))
    assert (len(traces), tf32) == (6, [False] * 18)
    assert "retracing" not in caplog.text


@pytest.mark.parametrize(
    ("script", "visible", "lines"), [("echo Tesla T4", "0", 1), ("echo Tesla T4", "", 0), ("echo No; exit 6", "0", 0)]
)
def test_one_line_names_a_card_that_tensorflow_cannot_see(script, visible, lines, tmp_path, monkeypatch, caplog):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    devices.prepare_gpus.__wrapped__()
    assert len(caplog.text.splitlines()) == lines
    assert all("Tesla T4" in line and "and-cuda" in line for line in caplog.messages)


def test_every_gpus_memory_grows_as_needed(monkeypatch):
    growing = {}
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["first", "second"])
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", growing.__setitem__)
    devices.prepare_gpus.__wrapped__()
    assert growing == {"first": True, "second": True}
