"""Where fine-tuning starts when the task has a frozen counterpart, as it has with pretrained weights."""

import dataclasses
import types

import numpy as np
import pytest

from da_keras.data.batches import Inputs
from da_keras.methods import METHODS
from da_keras.methods.task import Task
from tests import helpers


def tasks(**settings):
    """A task on pixels whose learning rate is too small to move anything, and the same task on frozen features."""
    rng = np.random.default_rng(0)
    labels = np.arange(48, dtype="int32") % 3
    source = (rng.integers(0, 100, (48, 10, 10, 3)) + 150 * np.eye(3)[labels, None, None]).astype("uint8")
    target = source[::-1] // 2
    learner = helpers.learner_on(source, **{"image_size": 10, "steps": 1, "learning_rate": 1e-12, **settings})
    pooled = slice(learner.backbone.widths[0])
    xs, xt = (learner.backbone.frozen_trunk(x.astype("float32")).numpy()[:, pooled] for x in (source, target))
    frozen = helpers.task_on(xs, labels, xt, image_size=10, steps=20)
    learner = dataclasses.replace(learner, moments=frozen.learner.moments)
    return Task(Inputs(source, labels, target), learner, 3, frozen, frozen.posterior), frozen


def distance(a, b):
    return max(np.abs(x - y).max() for x, y in zip(a.head.get_weights(), b.head.get_weights(), strict=True))


def test_fine_tuning_starts_under_its_own_frozen_head():
    task, frozen = tasks()
    tower = METHODS["mde"].run(task)
    assert distance(tower, METHODS["mde"].run(frozen)) < 1e-7
    assert distance(tower, frozen.baseline) > 1e-4


@pytest.mark.parametrize(("method", "stage"), [("mde", "mde"), ("auto", "auto_finetuned")])
def test_without_a_warm_start_the_head_is_fresh(method, stage):
    task, frozen = tasks(warm_start=False)
    tower = METHODS[method].run(task)
    assert (list(task.learner.trainer.histories), list(frozen.learner.trainer.histories)) == ([stage], [])
    assert distance(tower, task.learner.new_tower(3)) < 1e-7


def test_auto_teaches_the_whole_tower_the_posterior():
    task, _ = tasks(steps=60, learning_rate=1e-3, warm_start=False)
    # No source image suggests these labels, so the tower can have them from the posterior alone.
    taught = (task.inputs.labels[::-1] + 1) % 3
    posterior = types.SimpleNamespace(probabilities=np.eye(4)[taught], given=np.full(48, -1))
    tower = METHODS["auto"].run(dataclasses.replace(task, posterior=posterior))
    for images, labels in ((task.inputs.source, task.inputs.labels), (task.inputs.target, taught)):
        logits = tower.outputs(tower.features(images, "images", task.learner.backbone.cache))
        assert np.mean(logits.argmax(axis=1) == labels) > 0.9
    assert np.abs(tower.trunk.weights[0] - task.learner.backbone.frozen_trunk.weights[0]).max() > 1e-3


def test_source_only_is_not_adapted_even_when_it_is_fine_tuned():
    task, _ = tasks()
    assert not METHODS["source_only"].run(task).adapted
    assert METHODS["dan"].run(task).adapted
