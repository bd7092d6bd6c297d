import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from da_keras.selection import collapse, geometry, names, shares
from da_keras.selection.geometry import Geometry, unit
from tests import helpers


def test_blocked_neighbours_are_exact():
    points = unit(np.random.default_rng(0).normal(size=(1200, 8)))
    expected = NearestNeighbors(n_neighbors=4).fit(points).kneighbors(return_distance=False)
    np.testing.assert_array_equal(np.sort(geometry.nearest(points, points, 4)[1]), np.sort(expected))


def test_blocked_class_means_are_exact():
    rng = np.random.default_rng(0)
    x, labels = rng.normal(size=(9000, 3)), rng.integers(4, size=9000)
    np.testing.assert_allclose(geometry.class_means(x, labels), [x[labels == c].mean(0) for c in range(4)], atol=1e-6)


def test_a_sample_of_a_sorted_source_has_every_class():
    labels = np.repeat([0, 1, 2], [5000, 5000, 1])
    rows = geometry.sample_by_class(labels, 101, seed=0)
    assert np.bincount(labels[rows]).tolist() == [50, 50, 1]
    assert rows[:50].max() > 2500


def test_common_classes_reveal_the_offset_between_sources():
    labels, origins = np.repeat([0, 1, 1, 2], 5), np.repeat([0, 1], 10)
    source = (np.eye(4)[labels] + np.eye(4)[3] * origins[:, None]).astype("f")
    means = Geometry(source, labels, origins, np.ones(3) / 3, source, 0 * origins).means
    np.testing.assert_allclose(means - means[0], np.eye(3, 4) - np.eye(4)[0], atol=0.01)


def test_resemblance_is_the_product_of_two_correlations():
    xs, ys, xt, yt = helpers.clusters(0, target_counts=[30, 0, 10, 5])
    space = Geometry.of(helpers.observations(xs, ys, xt, np.zeros((len(xt), 4))))
    groups = np.array([space.target[yt == label].mean(axis=0) for label in yt])
    theirs, images, groups = (unit((x - x.mean(axis=0)).ravel()) for x in (space.means[yt], space.target, groups))
    assert space.resemblance(yt) == pytest.approx((theirs @ images) * (theirs @ groups), rel=1e-4)
    assert space.resemblance(0 * yt) == pytest.approx(0, abs=1e-6)


def test_overshoot_is_1_at_a_class_and_0_at_the_others():
    xs, ys, _, _ = helpers.clusters(0)
    own, others = xs[ys == 2].mean(axis=0), xs[ys != 2].mean(axis=0)
    found = collapse.overshoot(xs, ys, np.array([others, own, 2 * own - others]), np.array([2, 2, 2]))
    np.testing.assert_allclose(found, [0, 1, 2], atol=1e-4)


def test_a_source_that_is_not_overshot_labels_a_collapsed_camera():
    rng, labels, truth = np.random.default_rng(0), np.arange(300) % 3, np.repeat([0, 1, 2], [5, 5, 50])
    source, target = (np.eye(3, 20)[y] + 0.1 * rng.normal(size=(len(y), 20)) for y in (labels, truth))
    origins = (np.arange(300) >= 9).astype(int)
    source[origins == 1, 0] -= 4
    seen = helpers.observations(source, labels, target, 5 * (target - source.mean(axis=0))[:, :3], origins=origins)
    assert not seen.logits.argmax(axis=1).any()
    logits, collapsed = collapse.undone(seen, 1.5)
    assert collapsed
    np.testing.assert_array_equal(logits.argmax(axis=1), truth)


def test_a_small_departure_from_the_shares_is_corrected_and_a_large_one_is_not():
    logits, expected = np.random.default_rng(0).normal(size=(500, 4)), [np.full(4, 0.25)]
    slight, strong = (shares.probabilities(logits + np.array([lean, 0, 0, 0])) for lean in (0.5, 4))
    assert slight[:, 0].mean() > 0.32
    assert shares.pull(slight, expected, 0.1)[:, 0].mean() < 0.28
    assert shares.pull(strong, expected, 0.1)[:, 0].mean() == pytest.approx(strong[:, 0].mean(), abs=0.02)


@pytest.mark.parametrize("images", [1, 5, 80])
def test_every_class_gets_a_stand_in(images):
    target = np.random.default_rng(0).normal(size=(images, 8)) + 5 * np.eye(8)[0]
    rows, labels = names.stand_in(target, np.eye(5, 8))
    assert set(labels) == set(range(5))
    assert len(set(rows)) == min(images, len(rows))
