"""Two replicas, and two workers, against one device: in float32 and without dropout, the same training."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorflow import make_ndarray

import da_keras
from tests import helpers
from tests.training.conditions import stopped_after

SETTINGS = {**helpers.TINY, "steps": 20, "dropout": 0.0, "flip": True, "learning_rate": 2e-4}
TWO_DEVICES = """
import runpy
import types
import keras
import tensorflow as tf
from da_keras.training import devices
from da_keras.training import optimizers

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
two = devices.Devices(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))

# A float16 gradient that overflows on the second replica alone must be skipped by both.
with two.strategy.scope():
    weight = keras.Variable(1.0)
    recipe = types.SimpleNamespace(optimizer="adamw", precision="mixed_float16", steps=9, momentum=0.9, weight_decay=0)
    optimizer = optimizers.new_optimizer(recipe, 0.25, [weight])
step = tf.function(lambda g: two.strategy.run(lambda x: optimizer.apply([x], [weight]), (g,)), autograph=False)
for second, expected in ((float("inf"), 1), (1e5, 0.75)):
    step(two.strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant([1e5, second][context.replica_id_in_sync_group])
    ))
    assert abs(weight.numpy() - expected) < 1e-4, weight.numpy()

devices.discover = lambda: two
runpy.run_module("da_keras.train", run_name="__main__", alter_sys=True)
"""


@pytest.fixture(scope="module")
def one_device(domains, tmp_path_factory):
    da_keras.adapt(*domains, folder := tmp_path_factory.mktemp("one"), **SETTINGS)
    return folder


def logged(folder):
    events = EventAccumulator(str(folder / "tensorboard/mde"), {"tensors": 0}).Reload()
    by_step = (
        {e.step: make_ndarray(e.tensor_proto) for e in events.Tensors(tag)} for tag in sorted(events.Tags()["tensors"])
    )
    return np.array([[values[step] for step in sorted(values) if step > 10] for values in by_step])


def assert_same_training(a, b):
    for x, y in zip(helpers.weights_of(a), helpers.weights_of(b), strict=True):
        np.testing.assert_allclose(x, y, atol=1e-5, rtol=0)
    np.testing.assert_allclose(logged(a), logged(b), atol=1e-5, rtol=1e-4)


def test_two_replicas(domains, one_device, tmp_path):
    flags = helpers.flags(
        source=domains[0], target=domains[1], run_dir=tmp_path, **{**SETTINGS, "export": "saved_model"}
    )
    result = subprocess.run(
        [sys.executable, "-c", TWO_DEVICES, *flags], cwd=helpers.ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert_same_training(one_device, tmp_path)


def start_workers(flags):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]}
    return [
        subprocess.Popen(
            [sys.executable, "-m", "da_keras.train", *flags],
            cwd=helpers.ROOT,
            env={**os.environ, "TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}})},
            stdout=subprocess.PIPE,
            text=True,
        )
        for i in range(2)
    ]


def test_two_workers_resume_what_one_device_began(domains, one_device, tmp_path):
    with stopped_after("source_only", 4):
        da_keras.adapt(*domains, tmp_path, **SETTINGS)
    workers = start_workers(helpers.flags(source=domains[0], target=domains[1], run_dir=tmp_path, **SETTINGS))
    try:
        outputs = [worker.communicate(timeout=240)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0]
    assert "Target accuracy" in outputs[0] and not outputs[1]
    assert_same_training(one_device, tmp_path)
