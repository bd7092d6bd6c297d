"""The two domains in a common low-dimensional space, and the target's graph of neighbours."""

import dataclasses
import functools

import numpy as np
import scipy.sparse
from sklearn.utils.extmath import randomized_svd

from da_keras.data.sampling import sample
from da_keras.selection.observations import Observations

_SOURCE_ROWS = 10_000
_ROWS_FOR_AXES = 4000
_DIMENSIONS = 256
_LEAST_SPREAD = 0.05
_NEIGHBOURS = 10
_BLOCK = 512
_ROWS_AT_ONCE = 4096


def unit(x: np.ndarray) -> np.ndarray:
    return x / (np.linalg.norm(x, axis=-1, keepdims=True) + 1e-9)


def class_means(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    members = scipy.sparse.csc_array((np.ones(len(x), np.float32), (labels, np.arange(len(x)))))
    sums = np.zeros((members.shape[0], x.shape[1]), np.float32)
    for i in range(0, len(x), _ROWS_AT_ONCE):
        sums += members[:, i : i + _ROWS_AT_ONCE] @ x[i : i + _ROWS_AT_ONCE]
    return sums / np.bincount(labels).astype(np.float32)[:, None]


def nearest(queries: np.ndarray, keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each query's `count` largest inner products and their rows. A row is never its own neighbour."""
    values, rows = [], []
    for start in range(0, len(queries), _BLOCK):
        products = queries[start : start + _BLOCK] @ keys.T
        if queries is keys:
            np.fill_diagonal(products[:, start:], -2)
        rows.append(np.argpartition(products, -count, axis=1)[:, -count:].copy())
        values.append(np.take_along_axis(products, rows[-1], axis=1))
    return np.concatenate(values), np.concatenate(rows)


def sample_by_class(labels: np.ndarray, most: int, seed: int) -> np.ndarray:
    """Random rows, with no class left out. The largest classes are thinned first."""
    order = np.random.default_rng(seed).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    rank = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return np.sort(order[np.argsort(rank, kind="stable")[: max(most, labels.max() + 1)]])


@dataclasses.dataclass(frozen=True)
class Geometry:
    """Unit vectors for the target, and for a sample of the source.

    Attributes:
        labels, origins: the class and the source of each sampled row.
        shares: of the classes in the whole source.
        cameras: each target row's, numbered from 0 without gaps.
    """

    source: np.ndarray
    labels: np.ndarray
    origins: np.ndarray
    shares: np.ndarray
    target: np.ndarray
    cameras: np.ndarray

    @classmethod
    def of(cls, seen: Observations, whitening: float = 0.4) -> "Geometry":
        """Projects on the principal axes, each divided by its spread to the power `whitening`.

        The weaker axes are those that part similar classes, and full whitening would drown them in noise.
        """
        samples = [x[sample(len(x), _ROWS_FOR_AXES, seen.seed)] for x in (seen.source, seen.target)]
        centre = (samples[0].mean(axis=0) + samples[1].mean(axis=0)) / 2
        both = np.concatenate(samples) - centre
        _, spreads, axes = randomized_svd(both, min(_DIMENSIONS, *both.shape), n_iter=2, random_state=seen.seed)
        axes = axes.T * np.maximum(spreads / (spreads[0] or 1), _LEAST_SPREAD) ** -whitening

        def project(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
            blocks = np.split(rows, range(_BLOCK, len(rows), _BLOCK))
            return np.concatenate([unit((x[block] - centre) @ axes) for block in blocks], dtype=np.float32)

        rows = sample_by_class(seen.labels, _SOURCE_ROWS, seen.seed)
        origins, cameras = (np.unique(x, return_inverse=True)[1] for x in (seen.origins[rows], seen.cameras))
        shares = (np.bincount(seen.labels) / len(seen.labels)).astype(np.float32)
        target = project(seen.target, np.arange(len(seen.target)))
        return cls(project(seen.source, rows), seen.labels[rows], origins, shares, target, cameras)

    @functools.cached_property
    def means(self) -> np.ndarray:
        """Of the source's classes, without the offsets between several sources, which their common classes reveal."""
        means = class_means(self.source, self.labels)
        for _ in range(10 * self.origins.any()):
            offsets = class_means(self.source - means[self.labels], self.origins)
            means = class_means(self.source - offsets[self.origins], self.labels)
        return means

    @functools.cached_property
    def centred(self) -> np.ndarray:
        """The target, with each camera's mean taken away."""
        return self.target - class_means(self.target, self.cameras)[self.cameras]

    def resemblance(self, labels: np.ndarray) -> float:
        """From 0 to 1, how clearly these labels part the target into groups that lie as the source's classes do.

        It is the correlation of the source's means of the labels with the images, times that with their groups' means.
        Offsets do not count, and a single group has 0.
        """
        present, groups = np.unique(labels, return_inverse=True)
        weights = np.bincount(groups)[:, None] / len(groups)
        ours, theirs = class_means(self.centred, groups), self.means[present]
        theirs = theirs - (weights * theirs).sum(axis=0)
        covariance = max(0.0, float((weights * ours * theirs).sum()))
        spreads = np.sqrt((weights * ours**2).sum() * np.square(self.centred).sum() / len(groups))
        return covariance**2 / float((weights * theirs**2).sum() * spreads + 1e-12)

    @functools.cached_property
    def graph(self) -> scipy.sparse.csr_array:
        """The cosines between target images that are among each other's nearest."""
        size, points = len(self.target), unit(self.centred)
        if size < 2:
            return scipy.sparse.csr_array((size, size), dtype=np.float32)
        cosines, rows = nearest(points, points, min(_NEIGHBOURS, size - 1))
        starts = rows.shape[1] * np.arange(size + 1)
        links = scipy.sparse.csr_array((np.maximum(cosines, 0).ravel(), rows.ravel(), starts), (size, size))
        return links.minimum(links.T)
