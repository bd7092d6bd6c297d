"""The losses against the paper's formulas in NumPy float64."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist
from scipy.special import entr, softmax

from da_keras import losses

SCALES = (0.25, 0.5, 1, 2, 4)


def coral(s, t):
    def covariance(d):
        total = d.sum(axis=0, keepdims=True)
        return (d.T @ d - total.T @ total / len(d)) / (len(d) - 1)

    return np.square(covariance(s) - covariance(t)).sum() / (4 * s.shape[1] ** 2)


def mean_distance(s, t):
    return pdist(np.concatenate([s, t]), "sqeuclidean").mean()


def mmd(s, t, bandwidth=None, weights=(0.2,) * 5):
    bandwidth = bandwidth or mean_distance(s, t)

    def kernel(a, b):
        distances = cdist(a, b, "sqeuclidean")
        return sum(
            w * np.exp(-distances / (scale * bandwidth)) for scale, w in zip(SCALES, weights, strict=True)
        ).mean()

    return kernel(s, s) + kernel(t, t) - 2 * kernel(s, t)


def entropy(logits):
    return entr(softmax(logits, axis=1)).sum(axis=1).mean()


def pair(seed, n=7, m=5, d=4):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)), 0.5 + 2 * rng.normal(size=(m, d))


def gradient(function, x):
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        value = function(x)
    return tape.gradient(value, x).numpy()


@given(st.integers(0, 999), st.integers(2, 20), st.integers(2, 20), st.integers(1, 40), st.sampled_from([1e-2, 1, 1e4]))
def test_values(seed, n, m, d, scale):
    s, t = ((scale * (x + 100)).astype("float32") for x in pair(seed, n, m, d))
    exact = s.astype(float), t.astype(float)
    assert float(losses.coral(s, t)) == pytest.approx(coral(*exact), rel=2e-3, abs=0)
    assert float(losses.mmd(s, t)) == pytest.approx(mmd(*exact), rel=1e-3)
    assert float(losses.entropy(t)) == pytest.approx(entropy(exact[1]), abs=1e-4)


@pytest.mark.parametrize("name", ["coral", "mmd", "entropy"])
def test_gradients(name):
    s, t = pair(0)
    ours, reference = {
        "coral": (lambda x: losses.coral(s, x), lambda x: coral(s, x)),
        "mmd": (lambda x: losses.mmd(s, x), lambda x: mmd(s, x, mean_distance(s, t))),
        "entropy": (losses.entropy, entropy),
    }[name]
    nudges = 1e-6 * np.eye(t.size).reshape(-1, *t.shape)
    expected = np.reshape([(reference(t + e) - reference(t - e)) / 2e-6 for e in nudges], t.shape)
    np.testing.assert_allclose(gradient(ours, t), expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("loss", [losses.coral, losses.mmd])
@pytest.mark.parametrize("rows", [1, 6])
def test_constant_features_and_single_rows_give_zero(loss, rows):
    x = np.full((rows, 3), 5, "float32")
    assert float(loss(x, x)) == pytest.approx(0, abs=1e-6)
    assert np.isfinite(gradient(lambda y: loss(x, y), x)).all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_inputs_are_computed_in_float32(dtype):
    s, t = (tf.cast(300 * x, dtype) for x in pair(1))
    exact = [tf.cast(x, "float64").numpy() for x in (s, t)]
    for ours, reference in ((losses.coral, coral), (losses.mmd, mmd)):
        assert ours(s, t).dtype == tf.float32
        assert float(ours(s, t)) == pytest.approx(reference(*exact), rel=1e-4)
    assert float(losses.entropy(s)) == pytest.approx(entropy(exact[0]), abs=1e-6)


def test_kernel_weights_must_be_convex():
    s, t = pair(2)
    weights = (0.5, 0, 0.1, 0.4, 0)
    assert float(losses.mmd(s, t, weights=weights, bandwidth=3.0)) == pytest.approx(mmd(s, t, 3.0, weights), rel=1e-5)
    for wrong in ((1, 1, 1, 1, 1), (2, -1, 0, 0, 0), (1,)):
        with pytest.raises(ValueError, match="sum to 1"):
            losses.mmd(s, t, weights=wrong)
