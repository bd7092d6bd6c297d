"""Every method gains on a shifted target, is blind to the target's labels, and gives a classifier that exports."""

import functools

import numpy as np
import pytest

import da_keras
from da_keras import UserError, files
from da_keras.commands.config import Config
from da_keras.commands.plan import Plan
from da_keras.data.batches import Inputs
from da_keras.methods import METHODS
from da_keras.methods.task import Task
from tests import helpers


def offset(distance, seed, **shape):
    """The target moves toward one class."""
    xs, ys, xt, yt = helpers.clusters(seed, **shape)
    means = [xs[ys == c].mean(axis=0) for c in range(4)]
    return xs, ys, xt + np.float32(distance) * (means[0] - np.mean(means[1:], axis=0)), yt


def clutter():
    """The target varies widely in directions in which the source is quiet."""
    (xs, ys, xt, yt), rng = helpers.clusters(0, per_class=50, shift=0.3), np.random.default_rng(0)
    xs, xt = (np.hstack([x, rng.normal(0, s, (len(x), 3))], dtype="float32") for x, s in ((xs, 0.1), (xt, 40)))
    return xs, ys, xt, yt


def lost_cue():
    """Two strong features tell the source's classes apart, and are stuck at one value in the target."""
    rng = np.random.default_rng(0)
    ys, yt = (rng.permutation(np.arange(200, dtype="int32") % 4) for _ in range(2))
    core, cue = rng.normal(size=(4, 16)), 3 * rng.normal(size=(4, 2))
    parts = (core[ys], cue[ys]), (core[yt], np.full((200, 2), 6))
    xs, xt = (np.hstack([x + rng.normal(0, 0.5, x.shape) for x in pair], dtype="float32") for pair in parts)
    return xs, ys, xt, yt


@functools.cache
def shifted(domains, steps, batch_size):
    xs, ys, xt, yt = domains()
    return helpers.task_on(xs, ys, xt, steps=steps, batch_size=batch_size, learning_rate=3e-3, coral_weight=3.0), yt


# The domains, steps, batch size and least gain. CORAL and GFK do not look at means, and DANN needs some overlap.
USUAL = functools.partial(offset, 0.7, 0, per_class=50, shift=0.3), 60, 32, 0.1
OTHERS = {
    "coral": (lost_cue, 60, 32, 0.1),
    "gfk": (clutter, 60, 32, 0.1),
    "dann": (functools.partial(offset, 0.65, 1, per_class=100, shift=0, spread=1.2), 250, 64, 0.015),
}


@pytest.mark.parametrize("method", [name for name in METHODS if name not in ("source_only", "drcn")])
def test_a_method_gains_on_a_shifted_target(method):
    *setting, gain = OTHERS.get(method, USUAL)
    task, truth = shifted(*setting)
    towers = task.baseline, METHODS[method].run(task)
    before, after = (np.mean(tower.outputs(task.inputs.target).argmax(axis=1) == truth) for tower in towers)
    assert after > before + gain and towers[1].adapted


def test_mde_keeps_three_classes_that_coral_at_full_weight_destroys():
    xs, ys, xt, yt = helpers.clusters(0, classes=3, per_class=66, width=768, spread=1)

    def accuracy(**settings):
        learner = helpers.learner_on(xs, classes=3, steps=100, batch_size=64, **settings)
        return np.mean(METHODS["mde"].run(Task(Inputs(xs, ys, xt), learner, 3)).outputs(xt).argmax(1) == yt)

    assert accuracy() > 0.95 and accuracy(coral_weight=3.0) < 0.7


def test_mde_gains_with_a_thousand_classes():
    xs, ys, xt, yt = helpers.clusters(0, 1000, 2, 0.7, 128, 0.5)
    task = Task(Inputs(xs, ys, xt), helpers.learner_on(xs, classes=1000, steps=300, batch_size=128), 1000)
    before, after = (np.mean(t.outputs(xt).argmax(axis=1) == yt) for t in (task.baseline, METHODS["mde"].run(task)))
    assert after > before > 0.1


def test_drcn_learns_to_redraw_the_target():
    labels = np.arange(30, dtype="int32") % 3
    source = np.tile(200 * np.eye(3, dtype="uint8")[labels, None, None], (1, 8, 8, 1))
    learner = helpers.learner_on(source, image_size=8, steps=150, batch_size=8, learning_rate=3e-3, augment=False)
    METHODS["drcn"].run(Task(Inputs(source, labels, 255 - source), learner, 3, start=learner.new_tower(3)))
    history = learner.trainer.histories["drcn"]
    # The best single picture for this target has an error of 0.137.
    assert history["reconstruction"][-5:].mean() < 0.11 and history["accuracy"][-5:].mean() > 0.9


@pytest.mark.parametrize("method", ["auto", "drcn"])
def test_the_targets_labels_change_the_score_and_nothing_else(method, domains, tmp_path):
    """The labels are masked before any method runs, so one frozen and one fine-tuned method stand for all."""
    paths = sorted(domains[1].glob("*/*"))
    settings = {**helpers.TINY, "method": method, "finetune": METHODS[method].finetune or False}
    for run, labelled in (("true", paths), ("permuted", paths[5:] + paths[:5])):
        rows = [f"{path},{other.parent.name}" for path, other in zip(paths, labelled, strict=True)]
        (tmp_path / f"{run}.csv").write_text("\n".join(["path,label", *rows]), encoding="utf-8")
        metrics = da_keras.adapt(domains[0], tmp_path / f"{run}.csv", tmp_path / run, **settings)
        answers = {f"{row['path']},{row['label']}" for row in files.read_csv(tmp_path / run / "predictions.csv")}
        assert metrics["target_accuracy"] == pytest.approx(100 * len(answers & set(rows)) / len(rows))
    helpers.assert_same_weights(tmp_path / "true", tmp_path / "permuted")
    for table in (tmp_path / "true").glob("*.csv"):
        assert files.sha256(table) == files.sha256(tmp_path / "permuted" / table.name), table.name


@pytest.mark.parametrize("method", ["dah", "tca"])
def test_a_head_of_exemplars_exports(method, domains, tmp_path):
    """The plain head is exported by the backbones' contract. An export that disagrees with its model is refused."""
    settings = {"method": method, "finetune": False, "steps": 60, "export": "saved_model,onnx"}
    alike = helpers.draw_domain(tmp_path / "target", seed=1)
    assert da_keras.adapt(domains[0], alike, tmp_path / "run", **{**helpers.TINY, **settings})["target_accuracy"] > 90


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "drcn"}, "needs --finetune"),
        ({"method": "tca", "finetune": True}, "cannot --finetune"),
        ({"backbone": "vgg16", "image_size": 128}, "needs --image_size=224"),
        ({"backbone": "dinov2_small", "image_size": 100}, "in steps of 14"),
    ],
)
def test_impossible_settings(settings, message):
    with pytest.raises(UserError, match=message):
        Plan.of(Config(**settings))
