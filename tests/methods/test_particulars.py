"""What is particular to each method, against skada, a closed form or a numerical integral."""

import numpy as np
import pytest
import scipy.linalg
import tensorflow as tf
from scipy.special import entr, expit, softmax
from sklearn.neighbors import KNeighborsClassifier

from da_keras.methods import dah, dann, drcn, exemplars, gfk, mcc, rtn, tca
from da_keras.terms import Batch
from tests import helpers, test_losses

rng = np.random.default_rng(0)
SOURCE, TARGET = (
    {"fc7": rng.normal(size=(n, 6)).astype("f"), "fc8": rng.normal(size=(n, 3)).astype("f")} for n in (9, 7)
)
LABELS = np.arange(9, dtype="int32") % 3
SHAPES = {"inputs": (None, 8, 8, 3), "fc7": (None, 6), "fc8": (None, 3)}


def batch(step=None, inputs=None):
    return Batch(*tf.nest.map_structure(tf.constant, (SOURCE, TARGET, LABELS)), None, inputs, step)


def test_tca_spans_skadas_components(monkeypatch):
    from skada import TransferComponentAnalysisAdapter

    xs, _, xt, _ = (x.astype(float) for x in helpers.clusters(0, width=10))
    both, domains = np.concatenate([xs, xt]), np.repeat([1, -1], [len(xs), len(xt)])
    with monkeypatch.context() as patch:
        # skada hands its unsymmetric matrix to a symmetric solver, which is exact only where the MMD term vanishes.
        patch.setattr(np.linalg, "eigh", np.linalg.eig)
        adapter = TransferComponentAnalysisAdapter(kernel="linear", n_components=3, mu=0.01)
        theirs = adapter.fit_transform(both, sample_domain=domains)
    # Its mu weighs the MMD term, and the paper's the other one.
    ours, without_mmd = (both @ tca.transfer_components(xs, xt, 3, mu) for mu in (100, 1e12))
    assert scipy.linalg.subspace_angles(ours, theirs).max() < 1e-6
    assert scipy.linalg.subspace_angles(without_mmd, theirs).max() > 0.5


def test_tca_solves_the_papers_eigenproblem():
    xs, _, xt, _ = (x.astype(float) for x in helpers.clusters(0, width=10))
    both = np.concatenate([xs, xt])
    n, kernel = len(both), both @ both.T
    signs = np.repeat([1 / len(xs), -1 / len(xt)], [len(xs), len(xt)])
    spread, gap = kernel @ (np.eye(n) - 1 / n) @ kernel, kernel @ np.outer(signs, signs) @ kernel
    expected = kernel @ scipy.linalg.eigh(spread, gap + 2 * np.eye(n))[1][:, :-4:-1]
    np.testing.assert_allclose(np.abs(both @ tca.transfer_components(xs, xt, 3, 2.0)), np.abs(expected), atol=1e-5)


@pytest.mark.parametrize("same", [False, True])
def test_gfk_is_the_integral_along_the_geodesic(same):
    a, b = (np.linalg.qr(np.random.default_rng(seed).normal(size=(9, 3)))[0] for seed in (0, 0 if same else 1))
    # The Grassmannian's logarithm and exponential maps.
    u, tangents, v = np.linalg.svd((b - a @ a.T @ b) @ np.linalg.inv(a.T @ b), full_matrices=False)
    angles = np.arctan(tangents)
    path = [a @ v.T * np.cos(t * angles) + u * np.sin(t * angles) for t in (np.arange(1000) + 0.5) / 1000]
    factor = gfk.flow_factor(a, b)
    np.testing.assert_allclose(factor @ factor.T, np.mean([p @ p.T for p in path], axis=0), atol=1e-6)


def test_the_exemplar_head_is_the_nearest_neighbour():
    xs, ys, xt, _ = helpers.clusters(0, spread=3)
    xs, ys = xs[:101], ys[:101]
    projection = np.random.default_rng(0).normal(size=(24, 5))
    tower = exemplars.nearest_neighbour(helpers.task_on(xs, ys, xt), xs.mean(axis=0), projection)
    expected = KNeighborsClassifier(1).fit(xs @ projection, ys).predict(xt @ projection)
    np.testing.assert_array_equal(tower.outputs(xt).argmax(axis=1), expected)


def test_dann_reverses_and_ramps_the_features_gradient_alone():
    term = dann.DomainConfusion(ramp_steps=10)
    term.build_for(SHAPES)
    data = batch(step=tf.constant(2.0))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(wrt := [data.target["fc7"], term.trainable_weights[0].value])
        value = term.value(data)
        source, target = (tf.sigmoid(term.discriminator(x["fc7"])) for x in (data.source, data.target))
        plain = -(tf.reduce_mean(tf.math.log(source)) + tf.reduce_mean(tf.math.log(1 - target))) / 2
    for ours, theirs, factor in zip(
        tape.gradient(value, wrt), tape.gradient(plain, wrt), (-np.tanh(1), 1), strict=True
    ):
        np.testing.assert_allclose(ours, factor * theirs, atol=1e-6)


def test_rtn_fuses_by_the_outer_product_and_starts_as_the_identity():
    fused = (np.einsum("ni,nj->nij", x["fc7"], x["fc8"]).reshape(len(x["fc7"]), -1) for x in (SOURCE, TARGET))
    assert float(rtn.FusedMMD().value(batch())) == pytest.approx(test_losses.mmd(*fused), rel=1e-4)
    term = rtn.ResidualCrossEntropy()
    term.build_for(SHAPES)
    expected = -np.log(softmax(SOURCE["fc8"], axis=1)[np.arange(9), LABELS]).mean()
    assert float(term.value(batch())) == pytest.approx(expected, rel=1e-5)


def test_mcc():
    p = softmax(TARGET["fc8"].astype(float) / 2.5, axis=1)
    weights = 1 + np.exp(-entr(p).sum(axis=1))
    confusion = p.T @ np.diag(len(p) * weights / weights.sum()) @ p
    confusion /= confusion.sum(axis=1, keepdims=True)
    assert float(mcc.ClassConfusion().value(batch())) == pytest.approx(
        (confusion.sum() - confusion.trace()) / 3, rel=1e-5
    )


def test_dah():
    source, target = np.tanh(SOURCE["fc8"]), np.tanh(TARGET["fc8"])
    likely, same = expit(dah.SCALE * source @ source.T), LABELS[:, None] == LABELS
    expected = -(10 * np.log(likely[same]).sum() + np.log(1 - likely[~same]).sum()) / same.size
    assert float(dah.SupervisedHash().value(batch())) == pytest.approx(expected, rel=1e-5)
    assert float(dah.Quantisation().value(batch())) == pytest.approx(
        np.square(source - np.sign(source)).mean(), rel=1e-5
    )
    mass = np.stack([np.exp(dah.SCALE * target @ source[c::3].T).sum(axis=1) for c in range(3)], axis=1)
    assert float(dah.HashEntropy(4, 1, 0).value(batch())) == pytest.approx(test_losses.entropy(np.log(mass)), rel=1e-5)


def test_drcn_measures_the_targets_pixels():
    term = drcn.Reconstruction()
    term.build_for(SHAPES)
    images = np.random.default_rng(0).uniform(0, 255, (7, 8, 8, 3)).astype("f")
    expected = np.square(term.decoder(TARGET["fc7"]).numpy() - images / 255).mean()
    assert float(term.value(batch(inputs=images))) == pytest.approx(expected, rel=1e-5)
