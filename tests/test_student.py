import dataclasses

import keras
import numpy as np
import pytest

from da_keras import pipeline, student
from da_keras.backbones import presets
from da_keras.backbones.backbone import Backbone
from da_keras.backbones.transformer import Transformer
from da_keras.commands.config import Config
from da_keras.commands.intake import Intake
from da_keras.commands.plan import Plan
from tests import helpers


@pytest.fixture(scope="module")
def taught(domains):
    plan = Plan.of(Config((str(domains[0]),), (str(domains[1]),), **{**helpers.FROZEN, "export": ()}))
    problem = Intake.read(plan.config).problem()
    return problem, pipeline.fit(problem, plan.setup(problem)).outcome


def test_it_follows_its_teacher_and_trains_only_its_last_layers_on_scenes_that_are_not_held_out(taught):
    problem, teacher = taught
    # This teacher gives every class another's name, so the source's labels cannot have taught the student.
    teacher = dataclasses.replace(teacher, probabilities=teacher.probabilities[:, [1, 2, 0, 3]])
    backbone = Backbone("small_cnn")
    first = student.distil(backbone, problem, teacher)
    assert (first.agreement, first.held_out) == (100, 2)
    np.testing.assert_array_equal(first.probabilities.argmax(axis=1), teacher.probabilities.argmax(axis=1))
    pairs = zip(first.tower.trunk.weights, backbone.new_trunk().weights, strict=True)
    assert [new.path for new, old in pairs if np.any(new.numpy() != old.numpy())] == ["conv3/kernel"]

    held_out, probabilities = student._held_out(teacher, 0), teacher.probabilities.copy()
    probabilities[held_out] = probabilities[held_out][:, [1, 2, 0, 3]]
    second = student.distil(backbone, problem, dataclasses.replace(teacher, probabilities=probabilities))
    assert second.agreement == 0
    np.testing.assert_array_equal(second.probabilities, first.probabilities)


def test_whole_scenes_are_held_out_and_none_with_a_label(taught):
    given = np.where(np.arange(120) % 3 == 0, np.arange(120) // 60 - 1, -1)
    teacher = dataclasses.replace(
        taught[1],
        seen=dataclasses.replace(taught[1].seen, scenes=np.arange(120) // 3),
        posterior=dataclasses.replace(taught[1].posterior, given=given),
    )
    rows = student._held_out(teacher, 0)
    assert len(rows) == 6 and len(set(rows // 3)) == 2 and rows.max() < 60


@pytest.mark.parametrize("name", ["mobilenet_v4", "transformer"])
def test_the_two_parts_of_a_trunk_give_its_features(name, monkeypatch):
    shape = Transformer("dinov2", width=8, depth=3, heads=2, hidden=8, patch=16)
    monkeypatch.setitem(presets.PRESETS, "transformer", presets.of_transformer(shape))
    trunk = Backbone(name, "none", image_size=64).new_trunk()
    front, tail = student._split(trunk)
    x = np.random.default_rng(0).uniform(0, 255, (2, 64, 64, 3)).astype(np.float32)
    np.testing.assert_allclose(tail(front(x)), trunk(x), atol=1e-5)
    assert 0 < len(tail.trainable_weights) < len(front.trainable_weights)


def test_a_users_own_nested_network_can_be_the_student(taught, tmp_path):
    inner = keras.Sequential([keras.Input((16, 16, 3)), keras.layers.Conv2D(8, 3), keras.layers.Conv2D(8, 3)])
    keras.Sequential([keras.Input((16, 16, 3)), inner, keras.layers.GlobalAveragePooling2D()]).save(
        tmp_path / "own.keras"
    )
    assert student.distil(Backbone(str(tmp_path / "own.keras")), *taught).agreement == 100
