"""Where fine-tuning starts when the task has a frozen counterpart, as it has with pretrained weights."""

import numpy as np
import pytest

from da_keras.methods import METHODS
from tests import helpers


def tasks(**settings):
    """A task on pixels whose learning rate is too small to move anything, and the same task on frozen features."""
    rng = np.random.default_rng(0)
    labels = np.arange(48, dtype="int32") % 3
    source = (rng.integers(0, 100, (48, 10, 10, 3)) + 150 * np.eye(3)[labels, None, None]).astype("uint8")
    target = source[::-1] // 2
    task = helpers.task_on(source, labels, target, image_size=10, steps=1, learning_rate=1e-12, **settings)
    xs, xt = (task.backbone.frozen_trunk(images.astype("float32")).numpy() for images in (source, target))
    task.frozen = helpers.task_on(xs, labels, xt, image_size=10, steps=20)
    return task, task.frozen


def distance(a, b):
    return max(np.abs(x - y).max() for x, y in zip(a.head.get_weights(), b.head.get_weights(), strict=True))


@pytest.mark.parametrize("method", ["mde", "coral"])
def test_coral_starts_under_its_own_frozen_head(method):
    task, frozen = tasks()
    tower = METHODS[method].run(task)
    assert distance(tower, METHODS[method].run(frozen)) < 1e-7
    assert distance(tower, frozen.baseline) > 1e-4


def test_without_a_warm_start_nothing_trains_on_frozen_features():
    task, frozen = tasks(warm_start=False)
    METHODS["mde"].run(task)
    assert (list(task.trainer.histories), frozen.trainer.histories) == (["mde"], {})
