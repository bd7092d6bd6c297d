"""Small operations on rows of features."""

import warnings

import numpy as np
import scipy.sparse
from scipy.cluster.vq import kmeans2, vq

from da_keras.data.sampling import sample

_BLOCK = 1024


def unit(x: np.ndarray) -> np.ndarray:
    return x / (np.linalg.norm(x, axis=-1, keepdims=True) + 1e-9)


def blocks(count: int) -> list[slice]:
    """At least one. Working on a block at a time keeps memory linear in the number of rows."""
    return [slice(start, start + _BLOCK) for start in range(0, max(count, 1), _BLOCK)]


def group_means(x: np.ndarray, groups: np.ndarray, count: int, weights: np.ndarray | None = None) -> np.ndarray:
    """`[count, D]`, with zeros for an empty group."""
    weights = np.ones(len(x)) if weights is None else weights
    weights = weights / np.bincount(groups, weights, count).clip(1e-30)[groups]
    members = scipy.sparse.csr_array((weights.astype(np.float32), (groups, np.arange(len(x)))), (count, len(x)))
    return np.asarray(members @ x)


def clusters(points: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Each row's cluster by k-means, among at most `count` that are numbered from 0.

    Their means go into the model. So no cluster is left with one row, which would put a user's image there.
    """
    count = min(count, len(points) // 2)
    if count < 2:
        return np.zeros(len(points), int)
    with warnings.catch_warnings(action="ignore"):  # Of empty clusters, which are dropped.
        centres, _ = kmeans2(points, points[sample(len(points), count, seed)], minit="matrix")
    kept = np.bincount(vq(points, centres)[0], minlength=count) > 1
    return np.unique(vq(points, centres[kept])[0], return_inverse=True)[1]


def squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.maximum(np.square(a).sum(axis=1)[:, None] - 2 * a @ b.T + np.square(b).sum(axis=1), 0)


def sample_by_class(labels: np.ndarray, most: int, seed: int) -> np.ndarray:
    """At most `most` random rows, sorted. The largest classes are thinned first."""
    order = np.random.default_rng(seed).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    rank = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return np.sort(order[np.argsort(rank, kind="stable")[:most]])
