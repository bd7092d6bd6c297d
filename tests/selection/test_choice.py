import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors

from da_keras.methods import auto
from da_keras.selection import calibration, candidates, geometry, novelty
from da_keras.selection.choice import Rules, choose
from tests import helpers

HARD = {"classes": 10, "per_class": 40, "shift": 1.6, "spread": 0.9}


def study(seed, **options):
    xs, ys, xt, yt = helpers.clusters(seed, **{**HARD, **options})
    logits = LogisticRegression(C=0.02).fit(xs, ys).decision_function(xt).astype("f")
    choice = choose(geometry.Geometry.of(xs, ys, xt, logits), Rules())
    weights = {row["name"]: row["weight"] for row in choice.record["candidates"]}
    return choice, weights, np.mean(logits.argmax(axis=1) == yt), np.mean(choice.beliefs.argmax(axis=1) == yt)


@pytest.mark.parametrize("seed", range(3))
def test_a_shifted_target_with_every_class_gains(seed):
    _, weights, before, after = study(seed)
    assert after >= before + 0.05
    assert weights["equal_shares"] > 0


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("counts", [[60, 60] + [0] * 8, [200] + [4] * 9], ids=["two classes", "one dominant"])
def test_wrong_shares_are_not_believed(seed, counts):
    _, weights, before, after = study(seed, target_counts=counts, shift=1.0)
    assert weights["unknown_shares"] == 1
    # With seed 0, source-only splits the dominant class evenly, and unifying it would cost 36 points.
    assert after >= before - 0.02


@pytest.mark.parametrize(
    "options", [{"shift": 0}, {"shift": 0, "target_counts": [80] * 2 + [0] * 8}, {"target_counts": [1] * 10}]
)
def test_without_a_shift_or_enough_images_source_only_stays(options):
    choice, weights, before, after = study(0, **options)
    assert (choice.adapt, weights, after) == (False, {"source_only": 1}, before)


@pytest.mark.parametrize("seed", range(3))
def test_a_class_that_collects_faint_images_is_not_given_the_rest(seed):
    rng = np.random.default_rng(seed)
    means, ys, yt = np.eye(6, 120), np.arange(240) % 6, np.arange(180) % 6
    xs = (means[ys] + 0.1 * rng.normal(size=(240, 120))).astype("f")
    xt = (0.2 * means[yt] + 0.2 * means[0] + 0.1 * rng.normal(size=(180, 120))).astype("f")
    space = geometry.Geometry.of(xs, ys, xt, 12 * xt[:, :6])
    before = space.logits.argmax(axis=1)
    unguarded, guarded = (choose(space, Rules(needed_fit=np.inf, **more)) for more in ({"least_correlation": -1}, {}))
    assert np.mean(unguarded.beliefs.argmax(axis=1) == yt) < np.mean(before == yt) - 0.02
    assert not guarded.adapt
    np.testing.assert_array_equal(guarded.beliefs.argmax(axis=1), before)


def test_the_gain_reaches_one_classifier_and_unseen_images(monkeypatch):
    monkeypatch.setattr(geometry, "MAX_TARGET_ROWS", 200)
    xs, ys, xt, yt = helpers.clusters(0, **{**HARD, "shift": 2.2})
    task = helpers.task_on(xs, ys, xt, steps=200)
    before, after = (
        np.mean(tower.outputs(xt[200:]).argmax(axis=1) == yt[200:]) for tower in (task.baseline, auto.run(task))
    )
    assert after >= before + 0.05


def test_links_between_images_that_source_only_tells_apart_carry_little():
    xs, ys, xt, yt = helpers.clusters(0, classes=4, per_class=6, spread=1.5)
    space = geometry.Geometry.of(xs, ys, xt, 12 * np.eye(4, dtype="f")[yt])
    plain, agreeing, same = space.graph.toarray(), space.agreeing_graph.toarray(), yt[:, None] == yt
    assert plain[~same].sum() > 0
    np.testing.assert_allclose(agreeing[same], plain[same], rtol=1e-4)
    assert agreeing[~same].sum() < 1e-3 * plain[~same].sum()


def test_features_without_information_do_not_break_it():
    constant = np.ones((60, 5), "f")
    choice = choose(geometry.Geometry.of(constant, np.arange(60) % 2, constant, np.zeros((60, 2), "f")), Rules())
    np.testing.assert_allclose(choice.beliefs, 0.5, atol=1e-4)


def test_blocked_neighbours_are_exact():
    points = geometry.unit(np.random.default_rng(0).normal(size=(1200, 8)))
    expected = NearestNeighbors(n_neighbors=4).fit(points).kneighbors(return_distance=False)
    np.testing.assert_array_equal(np.sort(geometry.nearest(points, points, 4)[1]), np.sort(expected))


def test_foreign_images_are_least_like_the_source():
    xs, ys, xt, _ = helpers.clusters(0, shift=0.3)
    foreign = np.random.default_rng(1).normal(size=(5, 24))
    assert set(np.argsort(novelty.likeness(xs, np.concatenate([foreign, xt]), ys))[:5]) == set(range(5))


def test_the_temperature_sets_the_mean_confidence():
    logits = 20 * np.random.default_rng(0).normal(size=(300, 6))
    assert softmax(logits / calibration.temperature(logits, 0.7), axis=1).max(axis=1).mean() == pytest.approx(
        0.7, abs=1e-3
    )
    assert np.isfinite([calibration.temperature(logits, 0.01), calibration.temperature(0 * logits, 0.9)]).all()


def test_the_estimated_accuracy_is_near_the_real_one():
    xs, ys, xt, yt = helpers.clusters(0, **{**HARD, "spread": 1.3})
    logits = LogisticRegression(C=0.02).fit(xs, ys).decision_function(xt).astype("f")
    space = geometry.Geometry.of(xs, ys, xt, logits)
    beliefs = choose(space, Rules()).beliefs
    labels = beliefs.argmax(axis=1)
    assert calibration.estimated_accuracy(labels, beliefs, space) == pytest.approx(np.mean(labels == yt), abs=0.1)
    assert calibration.estimated_accuracy((labels + 1) % 10, beliefs, space) < 0.1


def test_in_doubt_source_only_outvotes_a_cautious_candidate_that_merges_classes(monkeypatch):
    xs, ys, xt, yt = helpers.clusters(0, **HARD)
    truth, merged = (np.eye(10)[labels] * 0.9 + 0.01 for labels in (yt, np.maximum(yt, 1)))
    monkeypatch.setattr(candidates, "label", lambda _, shares, recipe: truth if recipe.balance > 0 else merged)
    monkeypatch.setattr("da_keras.selection.choice._fit", lambda _, beliefs: 0.9 if beliefs is truth else 1.0)
    choice = choose(geometry.Geometry.of(xs, ys, xt, np.log(truth).astype("f")), Rules())
    assert choice.adapt
    np.testing.assert_array_equal(choice.beliefs.argmax(axis=1), yt)
