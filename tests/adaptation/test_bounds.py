"""The two objectives that fitting raises."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp
from scipy.stats import norm

from da_keras.adaptation import mixture
from da_keras.adaptation.geometry import unit
from da_keras.adaptation.hyperparameters import DEFAULTS
from da_keras.adaptation.refinement import Refinement, Smoother


def made_up(seed):
    """Scores that sum to 0, from a mixture with a random gain, offset and noise; and class shares to assume."""
    rng = np.random.default_rng(seed)
    classes = int(rng.choice([2, 3, 9]))
    truth = rng.choice(classes, rng.choice([5, 80, 400]), p=rng.dirichlet(np.ones(classes)))
    scores = rng.normal(rng.uniform(0.2, 1) * np.eye(classes)[truth], rng.uniform(0.05, 0.3))
    scores += rng.normal(0, 0.2, classes)
    camera = mixture.Camera(scores - scores.mean(axis=1, keepdims=True), 0.02, rng.uniform(0.001, 0.1))
    return camera, rng.dirichlet(5 * np.ones(classes))


@pytest.mark.parametrize("seed", range(20))
def test_every_step_of_em_raises_its_bound(seed):
    fitted = mixture.Mixture(*made_up(seed), DEFAULTS).fit()
    assert fitted.converged and np.diff(fitted.bounds).min() > -1e-6


@pytest.mark.parametrize("seed", range(4))
def test_em_ends_at_a_mode_of_the_stated_posterior(seed, monkeypatch):
    monkeypatch.setattr(mixture, "_TOLERANCE", 1e-12)
    monkeypatch.setattr(mixture, "_MOST_STEPS", 5000)
    (camera, shares), hyper = made_up(seed), DEFAULTS
    classes, count = len(shares), min(len(camera.scores), hyper.most_images)
    added = hyper.noise_weight * hyper.noise_share * camera.noise + hyper.noise_floor * camera.scores.var(axis=0).sum()

    def cost(parameters):
        gain, variance, offset = parameters[0], np.exp(parameters[1]), parameters[2:]
        errors = camera.scores[:, None] - offset - gain * (np.eye(classes) - 1 / classes)
        each = logsumexp(-np.square(errors).sum(axis=2) / (2 * variance), axis=1, b=shares).mean()
        each -= (classes - 1) / 2 * ((1 + hyper.noise_weight) * np.log(variance) + added / variance)
        prior = norm.logpdf(offset, 0, hyper.offset_scale * camera.offset_variance**0.5).sum()
        return -count * each - prior - norm.logpdf(gain, hyper.gain, hyper.gain_deviation)

    fitted = mixture.Mixture(camera, shares, hyper).fit()
    found = np.array([fitted.gain, np.log(fitted.variance), *fitted.offset])
    best = minimize(cost, found, bounds=[(0.1, None)] + [(None, None)] * (1 + classes))
    np.testing.assert_allclose(found, best.x, atol=1e-3)


@pytest.mark.parametrize("seed", range(8))
def test_every_step_of_the_refinement_raises_its_objective(seed):
    camera, shares = made_up(seed)
    smoother = Smoother.of(unit(camera.scores), DEFAULTS.field_shrinkage)
    refined = Refinement(5 * camera.scores, shares, smoother, DEFAULTS).fit()
    assert len(refined.bounds) > 1 and np.diff(refined.bounds).min() > 0
    np.testing.assert_allclose(refined.probabilities.sum(axis=1), 1)
