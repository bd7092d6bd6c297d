"""Transfer Component Analysis (Pan et al., 2011) with a linear kernel, then the nearest neighbour."""

import numpy as np
import scipy.linalg

from da_keras.methods import exemplars
from da_keras.methods.task import Task, Tower

_MU = 1.0


def transfer_components(source: np.ndarray, target: np.ndarray, count: int, mu: float) -> np.ndarray:
    """The `[d, count]` projection given by the leading eigenvectors W of (KLK + mu I)^-1 KHK, with K = XX'.

    With X = USV', every useful W is UA, and KW = (XVS) A. So the problem is solved exactly on the columns of
    XVS, without an n x n matrix. W is scaled so that W'(KLK + mu I)W = I.
    """
    both = np.concatenate([source, target])
    _, singular, rows = scipy.linalg.svd(both, full_matrices=False)
    basis = rows.T * singular
    mapped = both @ basis
    gap = mapped[: len(source)].mean(axis=0) - mapped[len(source) :].mean(axis=0)
    mapped -= mapped.mean(axis=0)
    rank = len(gap)
    leading = max(rank - count, 0), rank - 1
    _, vectors = scipy.linalg.eigh(mapped.T @ mapped, np.outer(gap, gap) + mu * np.eye(rank), subset_by_index=leading)
    return basis @ vectors[:, ::-1]


def run(task: Task) -> Tower:
    source, target = map(exemplars.sample, task.inputs)
    mean = np.concatenate([source, target]).mean(axis=0)
    projection = transfer_components(source - mean, target - mean, task.num_classes, _MU)
    # The paper's constraint W'KHKW = I gives every component the same variance.
    spread = ((np.concatenate([source, target]) - mean) @ projection).std(axis=0)
    useful = spread >= 1e-8 * spread.max()
    return exemplars.nearest_neighbour(task, mean, projection[:, useful] / np.maximum(spread[useful], 1e-30))
