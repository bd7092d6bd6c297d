"""The Geodesic Flow Kernel (Gong et al., 2012), then the nearest neighbour."""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from da_keras.methods import exemplars
from da_keras.methods.task import Task
from da_keras.training.tower import Tower

_DIMENSIONS = 64


def flow_factor(source_basis: np.ndarray, target_basis: np.ndarray) -> np.ndarray:
    """L `[D, 2d]` with LL' the integral of P(t) P(t)' along the geodesic between two orthonormal bases `[D, d]`.

    Each principal angle a turns a source direction u toward an orthogonal one v: P(t) = u cos(at) + v sin(at).
    """
    left, cosines, right = np.linalg.svd(source_basis.T @ target_basis)
    u = source_basis @ left
    v = target_basis @ right.T - u * cosines
    sines = np.linalg.norm(v, axis=0)
    v /= np.maximum(sines, 1e-12)
    angles = np.arctan2(sines, cosines)
    # The integrals of cos^2, cos sin and sin^2, and the Cholesky factor of their 2 x 2 matrix.
    uu = (1 + np.sinc(2 * angles / np.pi)) / 2
    uv = np.sin(angles) * np.sinc(angles / np.pi) / 2
    rest = np.maximum(1 - uu - uv**2 / uu, 0)
    return np.concatenate([u * np.sqrt(uu) + v * uv / np.sqrt(uu), v * np.sqrt(rest)], axis=1)


def run(task: Task) -> Tower:
    domains = exemplars.samples(task)
    count = max(1, min(_DIMENSIONS, domains[0].shape[1] // 2, *(len(rows) - 1 for rows in domains)))
    bases = [randomized_svd(rows - rows.mean(axis=0), count, random_state=task.recipe.seed)[2].T for rows in domains]
    return exemplars.nearest_neighbour(task, domains[0].mean(axis=0), flow_factor(*bases))
