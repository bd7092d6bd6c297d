"""Labels the target under one belief about its class shares, by rounds of closed-form self-training."""

import dataclasses

import numpy as np
import scipy.linalg
from scipy.special import softmax

from da_keras.selection.geometry import Geometry, unit

_SMOOTHING_STEPS = 10
_BALANCING_STEPS = 20


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How a candidate is made.

    Attributes:
        balance: how firmly the class shares are pulled toward the expected ones, from 0 (not) to 1 (enforced).
        source_weight: of the source against the target in the class means and their shared covariance.
        sharpness: the power to which beliefs are raised before they weigh an image in a class mean.
        loyalty: the weight of source-only's logits in every round.
        rounds: of self-training.
        smoothing: the weight of a link in the graph, against 1 for an image's own prediction.
        shrinkage: added to the covariance, as a multiple of its mean eigenvalue.
        scale: turns cosines into logits.
    """

    balance: float
    source_weight: float
    sharpness: float
    loyalty: float
    rounds: int
    smoothing: float = 0.5
    shrinkage: float = 0.5
    scale: float = 15.0


def _normalise(x: np.ndarray) -> np.ndarray:
    return x / x.sum(axis=1, keepdims=True)


def _reweigh(p: np.ndarray, expected: np.ndarray, balance: float) -> np.ndarray:
    """Scales each class's column by unbalanced Sinkhorn steps toward `expected`."""
    factors = np.ones_like(expected)
    for _ in range(_BALANCING_STEPS):
        factors = (expected * len(p) / (p.T @ (1 / (p @ factors)) + 1e-9)) ** balance
    return _normalise(p * factors)


def _discriminant_cosines(geometry: Geometry, moments: np.ndarray, beliefs: np.ndarray, recipe: Recipe) -> np.ndarray:
    """Cosines of target images to class means in the space of a linear discriminant fitted on both domains.

    The domains share each class's mean, so whatever parts them within a class counts as noise and is whitened
    away. That aligns first and second moments class by class, without assuming equal class shares.
    """
    members = _normalise(beliefs**recipe.sharpness)
    count, shares = len(members), members.mean(axis=0)
    target = geometry.target - geometry.offset(shares) * np.float32(count / (count + 5))
    source_mass = recipe.source_weight * np.bincount(geometry.labels).astype(np.float32) / len(geometry.labels)
    mass = source_mass + shares
    means = (source_mass[:, None] * geometry.means + members.T @ target / count) / mass[:, None]
    within = (recipe.source_weight * moments + target.T @ target / count - (means.T * mass) @ means).astype(np.float64)
    within /= mass.sum()
    within += (recipe.shrinkage * max(np.trace(within), 0) / len(within) + 1e-6) * np.eye(len(within))
    centre = means.mean(axis=0)
    directions = scipy.linalg.solve(within, (means - centre).T, assume_a="pos")
    values, vectors = np.linalg.eigh((means - centre) @ directions)
    kept = values > 1e-6 * values[-1]
    projection = (directions @ (vectors[:, kept] / np.sqrt(values[kept]))).astype(np.float32)
    return unit((target - centre) @ projection) @ unit((means - centre) @ projection).T


def label(geometry: Geometry, expected: np.ndarray, recipe: Recipe) -> np.ndarray:
    """Class probabilities for the target's rows. `expected` holds the shares that `recipe.balance` refers to."""
    links = recipe.smoothing * geometry.agreeing_graph
    totals = 1 + links.sum(axis=1)[:, None]
    moments = geometry.source.T @ geometry.source / len(geometry.source)

    def settle(logits: np.ndarray) -> np.ndarray:
        own = _reweigh(softmax(logits, axis=1) + 1e-12, expected.astype(np.float32), recipe.balance)
        smoothed = own
        for _ in range(_SMOOTHING_STEPS):
            smoothed = (own + links @ smoothed) / totals
        return smoothed

    beliefs = settle(geometry.logits / 2)
    for _ in range(recipe.rounds):
        cosines = _discriminant_cosines(geometry, moments, beliefs, recipe)
        beliefs = settle(recipe.scale * cosines + recipe.loyalty * geometry.logits)
    return beliefs
