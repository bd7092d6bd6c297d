"""Chooses the target images that a user should label: some to learn from, and others to measure with."""

import numpy as np

from da_keras.data.sampling import sample
from da_keras.selection import likeness

_SPOT_CHECK = 50
_QUESTIONS = 100
_POOL = 2000
# The variance of a label about what its neighbours say, and the least weight of an image that seems certain.
_NOISE = 0.3
_LEAST_WEIGHT = 0.2


def spot_check(count: int, seed: int) -> np.ndarray:
    """Random rows in random order: fifty, or a third of a small target, so that most are left to learn from."""
    return np.random.default_rng(seed).permutation(count)[: min(_SPOT_CHECK, count // 3)]


def most_useful(
    features: np.ndarray, confidence: np.ndarray, labelled: np.ndarray, barred: np.ndarray, seed: int = 0
) -> np.ndarray:
    """Rows to label, other than those `labelled` already or `barred`, with the most useful first.

    In a Gaussian process over the images, each in turn is the one whose label would remove the most variance from
    the others, which count by how doubtful they are. So the choice is typical of doubtful regions, and spread out.
    """
    labelled = labelled[sample(len(labelled), _POOL, seed)]
    rows = np.union1d(sample(len(features), _POOL, seed), labelled)
    points = likeness.points(features[rows])
    covariance, done = likeness.kernel(points, points), np.isin(rows, labelled)
    noisy = covariance[done][:, done] + _NOISE * np.eye(done.sum(), dtype=covariance.dtype)
    covariance -= covariance[:, done] @ np.linalg.solve(noisy, covariance[done])
    doubt = 1 - confidence[rows] + 1e-6
    weights = (doubt / doubt.mean() + _LEAST_WEIGHT).astype(covariance.dtype)
    free, chosen = ~done & ~np.isin(rows, barred), []
    for _ in range(min(_QUESTIONS, free.sum())):
        variances = covariance.diagonal() + _NOISE
        best = int(np.argmax(np.where(free, weights @ np.square(covariance) / variances, -1)))
        covariance -= np.outer(covariance[best], covariance[best] / variances[best])
        free[best] = False
        chosen.append(best)
    return rows[np.array(chosen, int)]
