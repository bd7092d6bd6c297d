"""Small operations on rows of features."""

import numpy as np
import scipy.sparse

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


def squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.maximum(np.square(a).sum(axis=1)[:, None] - 2 * a @ b.T + np.square(b).sum(axis=1), 0)


def sample_by_class(labels: np.ndarray, most: int, seed: int) -> np.ndarray:
    """At most `most` random rows, sorted. The largest classes are thinned first."""
    order = np.random.default_rng(seed).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    rank = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return np.sort(order[np.argsort(rank, kind="stable")[:most]])
