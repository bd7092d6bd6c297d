import dataclasses
import json

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from da_keras.data.batches import Inputs
from da_keras.methods import auto
from da_keras.selection import names
from da_keras.selection.choice import infer
from da_keras.selection.geometry import class_means, unit
from da_keras.selection.observations import Study
from tests import helpers

HARD = {"classes": 10, "per_class": 40, "shift": 1.6, "spread": 0.9}


def observe(xs, ys, xt, **others):
    logits = LogisticRegression(C=0.02).fit(xs, ys).decision_function(xt).astype("f")
    return helpers.observations(xs, ys, xt, logits if logits.ndim == 2 else np.c_[-logits, logits] / 2, **others)


def accuracies(seen, truth):
    choice = infer(seen)
    json.dumps(choice.record, allow_nan=False)
    np.testing.assert_allclose(choice.beliefs.sum(axis=1), 1, rtol=1e-4)
    return choice, np.mean(seen.logits.argmax(axis=1) == truth), np.mean(choice.beliefs.argmax(axis=1) == truth)


def study(seed, **options):
    xs, ys, xt, yt = helpers.clusters(seed, **{**HARD, **options})
    return accuracies(observe(xs, ys, xt), yt)


@pytest.mark.parametrize("seed", range(3))
def test_a_shifted_target_with_every_class_gains(seed):
    choice, before, after = study(seed)
    assert after >= max(before + 0.05, 0.97)
    assert choice.adapt


def test_only_a_gain_on_enough_images_is_convincing():
    assert study(0)[0].record["convincing"]
    choice, before, after = study(0, target_counts=[4] * 10)
    assert after > before
    assert not choice.record["convincing"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "counts", [[60] + [0] * 9, [60, 60] + [0] * 8, [200] + [4] * 9, [1] * 10], ids=["one", "two", "dominant", "tiny"]
)
def test_skewed_and_small_targets_lose_next_to_nothing(seed, counts):
    _, before, after = study(seed, target_counts=counts, shift=1.0)
    assert after >= before - max(0.03, 1.01 / sum(counts))


@pytest.mark.parametrize("counts", [None, [80] * 2 + [0] * 8])
def test_without_a_shift_the_baseline_stays(counts):
    choice, before, after = study(0, shift=0, target_counts=counts)
    assert (choice.adapt, choice.record["convincing"], after) == (False, False, before)


def test_one_source_image_of_each_class_is_enough():
    xs, ys, xt, yt = helpers.clusters(0, **{**HARD, "shift": 1.0})
    rows = np.unique(ys, return_index=True)[1]
    _, before, after = accuracies(helpers.observations(xs[rows], ys[rows], xt, xt @ unit(xs[rows]).T), yt)
    assert after >= max(before + 0.1, 0.95)


def test_two_classes_gain():
    xs, ys, xt, yt = helpers.clusters(0, **{**HARD, "classes": 2, "shift": 0})
    gap, aside = xs[ys == 0].mean(axis=0) - xs[ys == 1].mean(axis=0), np.full((80, 1), 10, "f")
    _, before, after = accuracies(observe(np.c_[xs, 0 * aside], ys, np.c_[xt + 0.4 * gap, aside]), yt)
    assert before < 0.9
    assert after > 0.97


def faint(seed, lean):
    """Classes that the noise nearly hides, and an offset toward the first."""
    rng = np.random.default_rng(seed)
    means, ys, yt = np.eye(6, 120), np.arange(240) % 6, np.arange(180) % 6
    xs = (means[ys] + 0.1 * rng.normal(size=(240, 120))).astype("f")
    xt = (0.2 * means[yt] + lean * means[0] + 0.1 * rng.normal(size=(180, 120))).astype("f")
    return helpers.observations(xs, ys, xt, 12 * xt[:, :6]), yt


@pytest.mark.parametrize("seed", range(3))
def test_an_offset_beyond_a_class_is_taken_away(seed):
    choice, before, after = accuracies(*faint(seed, lean=2))
    assert before < 0.2
    assert after > 0.55
    assert (choice.adapt, choice.record["outcome"], choice.record["convincing"]) == (True, "offset", False)


@pytest.mark.parametrize("seed", range(3))
def test_the_baseline_stays_where_the_start_decides_the_result(seed):
    seen, _ = faint(seed, lean=0.5)
    choice = infer(seen)
    assert (choice.adapt, choice.record["outcome"]) == (False, "unsettled")
    np.testing.assert_array_equal(choice.beliefs, softmax(seen.logits, axis=1))


def test_a_slightly_different_baseline_changes_little():
    xs, ys, xt, _ = helpers.clusters(0, **{**HARD, "spread": 1.2})
    seen, rng = observe(xs, ys, xt), np.random.default_rng(0)
    other = dataclasses.replace(seen, logits=seen.logits + 0.6 * rng.normal(size=seen.logits.shape), seed=1)
    assert np.mean(seen.logits.argmax(axis=1) != other.logits.argmax(axis=1)) > 0.1
    assert np.mean(infer(seen).beliefs.argmax(axis=1) != infer(other).beliefs.argmax(axis=1)) < 0.03


def test_each_camera_has_its_own_offset():
    xs, ys, xt, yt = helpers.clusters(0, **HARD)
    cameras, means = 3 * (np.arange(len(xt)) % 2), class_means(xs, ys)
    xt[cameras > 0] += 2 * (means[0] - means.mean(axis=0))
    apart, together = (accuracies(observe(xs, ys, xt, cameras=given), yt)[2] for given in (cameras, 0 * cameras))
    assert apart > max(0.97, together)


def test_names_count_only_if_they_classify_the_source():
    xs, ys, xt, _ = helpers.clusters(0, **HARD)
    apt = unit(class_means(xs, ys))
    plain, named, shuffled = (infer(observe(xs, ys, xt, names=given)) for given in (None, apt, np.roll(apt, 1, axis=0)))
    assert named.record["names_weight"] > 0.6
    assert np.abs(named.beliefs - plain.beliefs).max() > 0.1
    assert "names_weight" not in shuffled.record
    np.testing.assert_array_equal(shuffled.beliefs, plain.beliefs)


def test_names_alone_gain_from_the_target():
    xs, ys, xt, yt = helpers.clusters(0, **{**HARD, "shift": 0})
    rng = np.random.default_rng(0)
    xt, given = (
        np.c_[x, np.full(len(x), 30)].astype("f") for x in (xt, class_means(xs, ys) + 4 * rng.normal(size=(10, 24)))
    )
    rows, labels = names.stand_in(xt, unit(given))
    seen = helpers.observations(xt[rows], labels, xt, names.logits(xt, unit(given)), names=unit(given), stand_in=True)
    choice, before, after = accuracies(seen, yt)
    assert after > before + 0.05
    assert not choice.record["convincing"]


def test_names_alone_stay_if_most_classes_are_absent():
    xs, ys, xt, yt = helpers.clusters(0, **{**HARD, "shift": 0}, target_counts=[60, 60] + [0] * 8)
    given = unit(class_means(xs, ys))
    rows, labels = names.stand_in(xt, given)
    seen = helpers.observations(xt[rows], labels, xt, names.logits(xt, given), names=given, stand_in=True)
    choice, _, after = accuracies(seen, yt)
    assert (choice.adapt, after) == (False, 1)


@pytest.mark.parametrize("images", [1, 2, 60])
def test_features_without_information_do_not_break_it(images):
    constant = np.ones((60, 5), "f")
    seen = helpers.observations(constant, np.arange(60) % 2, constant[:images], np.zeros((images, 2), "f"))
    np.testing.assert_allclose(infer(seen).beliefs, 0.5, atol=1e-4)


def test_the_gain_reaches_one_classifier_and_unseen_images():
    xs, ys, xt, yt = helpers.clusters(0, **{**HARD, "shift": 2.2})
    task = helpers.task_on(xs, ys, xt[:200], steps=200)
    before, after = (
        np.mean(tower.outputs(xt[200:]).argmax(axis=1) == yt[200:]) for tower in (task.baseline, auto.run(task))
    )
    assert after >= before + 0.05


def test_the_head_follows_the_beliefs_about_a_target_far_from_the_source():
    xs, ys, xt, yt = helpers.clusters(0, width=200, shift=0, spread=2)
    xt += 10 * np.random.default_rng(0).normal(size=200).astype("f")
    learner, inputs = helpers.learner_on(xs, steps=300, learning_rate=1e-2), Inputs(xs, ys, xt)
    found = Study(np.arange(len(xt)), np.eye(4)[yt], np.ones(len(xt), bool), True, {})
    assert np.mean(auto.teach(learner, "auto", learner.new_tower(4), inputs, found).outputs(xt).argmax(1) == yt) > 0.95
