"""Transfer Component Analysis (Pan et al., 2011) with a linear kernel, then the nearest neighbour."""

import numpy as np
import scipy.linalg

from da_keras.methods import exemplars
from da_keras.methods.task import Task
from da_keras.training.tower import Tower

_MU = 1.0
_PER_CLASS = 2


def transfer_components(source: np.ndarray, target: np.ndarray, count: int, mu: float) -> np.ndarray:
    """The `[d, count]` projection given by the leading eigenvectors W of (KLK + mu I)^-1 KHK, with K = XX'.

    With X = USV', every useful W is UA, and KW = (XVS) A. So the problem is solved exactly on the columns of
    XVS, without an n x n matrix. W is scaled so that W'(KLK + mu I)W = I.
    """
    squares, vectors = scipy.linalg.eigh(source.T @ source + target.T @ target, driver="evd")
    useful = squares >= 1e-12 * squares[-1]
    basis = vectors[:, useful] * np.sqrt(squares[useful])
    gap = (source.mean(axis=0) - target.mean(axis=0)) @ basis
    total = (source.sum(axis=0) + target.sum(axis=0)) @ basis
    scatter = np.diag(squares[useful] ** 2) - np.outer(total, total) / (len(source) + len(target))
    rank = len(gap)
    leading = max(rank - count, 0), rank - 1
    _, vectors = scipy.linalg.eigh(scatter, np.outer(gap, gap) + mu * np.eye(rank), subset_by_index=leading)
    return basis @ vectors[:, ::-1]


def run(task: Task) -> Tower:
    source, target = exemplars.samples(task)
    mean = np.concatenate([source, target]).mean(axis=0)
    projection = transfer_components(source - mean, target - mean, _PER_CLASS * task.num_classes, _MU)
    # Directions of unit length keep the features' own distances. Equal variances would amplify the last, noisy ones.
    return exemplars.nearest_neighbour(task, mean, projection / np.maximum(np.linalg.norm(projection, axis=0), 1e-30))
