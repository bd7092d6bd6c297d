"""Two replicas, and two workers, against one device: in float32 and without dropout, the same training."""

import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorflow import make_ndarray

import da_keras
from tests import helpers

SETTINGS = {**helpers.TINY, "steps": 20, "dropout": 0.0, "flip": True, "learning_rate": 2e-4}
TWO_DEVICES = """
import runpy
import tensorflow as tf
from da_keras.training import devices

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
two = devices.Devices(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))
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
        source=domains[0], target=domains[1], run_dir=tmp_path, **{**SETTINGS, "export": "saved_model,onnx"}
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


def test_two_workers_that_are_killed_and_resumed(domains, one_device, tmp_path):
    flags = helpers.flags(source=domains[0], target=domains[1], run_dir=tmp_path, **SETTINGS)
    workers = start_workers(flags)
    try:
        while not list(tmp_path.glob("checkpoints/mde/step-*")):
            assert [worker.poll() for worker in workers] == [None, None]
            time.sleep(0.005)
        for worker in reversed(workers):
            worker.kill()
            worker.wait()
        workers = start_workers(flags)
        outputs = [worker.communicate(timeout=240)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0]
    assert "Target accuracy" in outputs[0] and not outputs[1]
    assert_same_training(one_device, tmp_path)
