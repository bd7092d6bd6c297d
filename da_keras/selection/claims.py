"""Finds the groups of target images that no class claims.

Every source image hands out one vote among the target images that are most like it. A group that gets few votes, and
that does not point the way of any class, is of none. Some groups of real classes look a little like that too, so the
bar depends on how much of the target is plainly unclaimed.
"""

import numpy as np
import scipy.sparse
from scipy.special import softmax

from da_keras.data.sampling import sample
from da_keras.selection.comparison import Comparison
from da_keras.selection.geometry import class_means, nearest, sample_by_class, unit
from da_keras.selection.observations import Observations

_ROWS = 2000
_BLOCK = 1024
_NEIGHBOURS = 10
_SMOOTHING, _SMOOTHING_STEPS = 2.0, 15
_ONE_WAY_LINK = 0.1
_SHRINKAGE = 0.5
# They turn cosines into logits: between two images, and between an image and a class.
_IMAGE_SCALE, _CLASS_SCALE = 20.0, 15.0
_LEAST_IMAGES = 40
_FEWEST_VOTES = np.exp(-2)
# The bar rises from the first value to the second as the support of the weakest share of the target falls.
_WEAKEST = 0.15
_BARS, _WEAK_SUPPORT = (0.9, -0.75), (-0.3, -0.05)


def _whitened(both: Comparison) -> tuple[np.ndarray, np.ndarray]:
    """The domains without much of what varies within a source class, or between neighbours in the target."""
    some = both.target[sample(len(both.target), _ROWS)]
    points = unit(some)
    noises = both.source - both.means[both.labels], (some - some[nearest(points, points, 1)[1][:, 0]]) / 2**0.5
    values, vectors = np.linalg.eigh(sum(noise.T @ noise / len(noise) for noise in noises))
    axes = vectors / np.sqrt(values + _SHRINKAGE * values.mean() + 1e-9)
    return both.source @ axes, both.target @ axes


def _offset(source: np.ndarray, means: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Between images that choose each other, so that neither absent classes nor unknown images count."""
    offset = -softmax(_CLASS_SCALE * unit(target) @ unit(means).T, axis=1).mean(axis=0) @ means
    for _ in range(2):
        logits = _IMAGE_SCALE * unit(target - offset) @ unit(source).T
        pairs = softmax(logits, axis=0) * softmax(logits, axis=1)
        offset = (pairs.sum(axis=1) @ target - pairs.sum(axis=0) @ source) / pairs.sum()
    return offset


def _votes(source: np.ndarray, labels: np.ndarray, target: np.ndarray) -> np.ndarray:
    """For each target direction, 1 on average. Every class has as many to give."""

    def liking(start: int) -> np.ndarray:
        return np.exp(_IMAGE_SCALE * target[start : start + _BLOCK] @ source.T)

    starts = range(0, len(target), _BLOCK)
    weights = 1 / (np.bincount(labels)[labels] * sum(liking(start).sum(axis=0) for start in starts))
    votes = np.concatenate([liking(start) @ weights for start in starts])
    return votes / votes.mean()


def _smoothed(values: np.ndarray, points: np.ndarray, cosines: np.ndarray) -> np.ndarray:
    """Averages each column over neighbours that lean to the same class, so that a group stands or falls as one."""
    size, rows = len(points), nearest(points, points, _NEIGHBOURS)[1]
    roots = np.sqrt(softmax(_CLASS_SCALE * cosines, axis=1))
    overlaps = np.stack([(roots * roots[column]).sum(axis=1) for column in rows.T], axis=1) ** 2
    links = scipy.sparse.csr_array((overlaps.ravel(), rows.ravel(), _NEIGHBOURS * np.arange(size + 1)), (size, size))
    links, result = _SMOOTHING * (links.minimum(links.T) + _ONE_WAY_LINK * links), values
    for _ in range(_SMOOTHING_STEPS):
        result = (values + links @ result) / (1 + links.sum(axis=1)[:, None])
    return result


def measure(both: Comparison) -> tuple[np.ndarray, np.ndarray]:
    """Each target image's votes, and its cosine to the nearest class as a share of the typical class's best ones."""
    source, target = _whitened(both)
    means, voters = class_means(source, both.labels), sample_by_class(both.labels, _ROWS, 0)
    points = unit(target - _offset(source[voters], means, target[sample(len(target), _ROWS)]))
    cosines = points @ unit(means).T
    own = np.stack([_votes(unit(source[voters]), both.labels[voters], points), cosines.max(axis=1)], axis=1)
    (votes, fits), labels = _smoothed(own, points, cosines).T, cosines.argmax(axis=1)
    best = np.median([np.quantile(fits[labels == label], 0.9) for label in np.unique(labels)])
    return votes, fits / max(best, 1e-6)


def unclaimed(seen: Observations) -> np.ndarray:
    """For each target row. Images that stand in for a source show each class too narrowly to vote on the rest."""
    if seen.stand_in or len(seen.target) < _LEAST_IMAGES:
        return np.zeros(len(seen.target), bool)
    votes, fits = measure(Comparison.of(seen))
    support = np.log(np.maximum(votes, _FEWEST_VOTES)) + 2 * fits
    return support < np.interp(np.quantile(support, _WEAKEST), _WEAK_SUPPORT, _BARS)
