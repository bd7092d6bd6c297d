"""Finds the groups of target images that no class claims.

Every source image hands out one vote among the target images that are most like it. A group that gets few votes, and
that does not point the way of any class, is of none. Some groups of real classes look a little like that too, so the
bar depends on how much of the target is plainly unclaimed.
"""

import numpy as np
import scipy.sparse
from scipy.special import softmax

from da_keras.data.sampling import sample
from da_keras.selection import names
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
_UNSEEN_PEERS = 2
_CLOSEST = 5
_CLOSE_MATCH = 0.5
_WEAKEST_CLASS = 0.4
# The bar falls from high to low as the support of the target's weakest share rises through this range.
_WEAKEST, _OPEN_TO_CLOSED = 0.15, (0.35, 0.55)
_HIGH_BAR, _LOW_BAR = 1.2, -0.8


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


def _votes(source: np.ndarray, labels: np.ndarray, target: np.ndarray, scale: float) -> np.ndarray:
    """For each target direction, 1 on average. Every class has as many to give.

    A few images show little of their class's variety, so each spreads its vote more widely.
    """
    peers = np.bincount(labels)[labels]
    voters = source * (scale * peers / (peers + _UNSEEN_PEERS)).astype(source.dtype)[:, None]

    def liking(start: int) -> np.ndarray:
        return np.exp(target[start : start + _BLOCK] @ voters.T)

    starts = range(0, len(target), _BLOCK)
    weights = 1 / (peers * sum(liking(start).sum(axis=0) for start in starts))
    votes = np.concatenate([liking(start) @ weights for start in starts])
    return votes / votes.mean()


def _links(points: np.ndarray, cosines: np.ndarray) -> scipy.sparse.csr_array:
    """Between neighbours that lean to the same class."""
    size, rows = len(points), nearest(points, points, _NEIGHBOURS)[1]
    roots = np.sqrt(softmax(_CLASS_SCALE * cosines, axis=1))
    overlaps = np.stack([(roots * roots[column]).sum(axis=1) for column in rows.T], axis=1) ** 2
    links = scipy.sparse.csr_array((overlaps.ravel(), rows.ravel(), _NEIGHBOURS * np.arange(size + 1)), (size, size))
    return _SMOOTHING * (links.minimum(links.T) + _ONE_WAY_LINK * links)


def _smoothed(values: np.ndarray, links: scipy.sparse.csr_array) -> np.ndarray:
    """Averaged over the links, so that a group stands or falls as one."""
    result, totals = values, 1 + links.sum(axis=1)
    for _ in range(_SMOOTHING_STEPS):
        result = (values + links @ result) / totals
    return result


def _support(seen: Observations) -> np.ndarray:
    """For each target image: about 2 for a class's best matches, and less by the log of its votes and by its misfit.

    Both are measured against the best matches of its own class where those are weak. A class may be large, so that its
    votes are spread thin, or look very different in the target, and yet claim its images. Class names add up to
    a half where one of them clearly fits best, and take as much where none does.
    """
    both = Comparison.of(seen)
    source, target = _whitened(both)
    means, voters = class_means(source, both.labels), sample_by_class(both.labels, _ROWS, 0)
    source = source[voters]
    points = unit(target - _offset(source, means, target[sample(len(target), _ROWS)]))
    cosines, closest = points @ unit(means).T, min(_CLOSEST, len(source) // len(means))
    links = _links(points, cosines)
    to_mean = _smoothed(cosines.max(axis=1), links)
    to_images = _smoothed(nearest(points, unit(source), closest)[0].mean(axis=1), links)
    labels = np.unique(cosines.argmax(axis=1), return_inverse=True)[1]
    members = [labels == label for label in range(labels.max() + 1)]

    def top(values: np.ndarray) -> np.ndarray:
        return np.array([np.quantile(values[rows], 0.9) for rows in members])

    # Where the best matches are close, all differences are large, and sharp votes would pass over the fair matches.
    scale = _IMAGE_SCALE / max(np.median(top(to_mean)) / _CLOSE_MATCH, 1) ** 2
    votes = _smoothed(_votes(unit(source), both.labels[voters], points, scale), links)
    to_mean, to_images = (fits / max(np.median(top(fits)), 1e-6) for fits in (to_mean, to_images))
    count = max(3, len(points) // (5 * len(means)))
    best = np.array([np.sort(to_mean[rows])[-count:].mean() for rows in members])
    votes = np.maximum(votes / np.minimum(top(votes), 1)[labels], _FEWEST_VOTES)
    support = np.log(votes) + (to_mean + to_images) / np.clip(best, _WEAKEST_CLASS, 1)[labels]
    if seen.names is None:
        return support
    second, first = np.sort(names.logits(seen.target, seen.names), axis=1)[:, -2:].T
    leads = _smoothed(first - second, links)
    leads = np.minimum(leads / max(np.median(top(leads)), 1e-6), 1)
    return support + names.weight(seen.source[voters], seen.labels[voters], seen.names) * (leads - 0.5)


def _divide(values: np.ndarray) -> float:
    """Otsu's threshold: the one that parts the values into the two most different groups."""
    values = np.sort(values)
    below, sums = np.arange(1, len(values)), np.cumsum(values - values.mean())[:-1]
    split = np.argmax(sums**2 / (below * (len(values) - below)))
    return float(values[split : split + 2].mean())


def _is_missed(labels: np.ndarray, weak: np.ndarray) -> np.ndarray:
    """Whether each image's class is nearer in size to the largest with its `weak` images than without them."""
    strong, extra = (np.bincount(labels[rows], minlength=labels.max() + 1) for rows in (~weak, weak))
    return (extra < 2 * (strong.max() - strong))[labels]


def unclaimed(seen: Observations) -> np.ndarray:
    """For each target row. Images that stand in for a source show each class too narrowly to vote on the rest."""
    if seen.stand_in or len(seen.target) < _LEAST_IMAGES:
        return np.zeros(len(seen.target), bool)
    support = _support(seen)
    bars = min(_HIGH_BAR, _divide(support)), _LOW_BAR
    weak = support < np.interp(np.quantile(support, _WEAKEST), _OPEN_TO_CLOSED, bars)
    if 2 * _WEAKEST * seen.logits.shape[1] < 1:  # Half of one class would be enough to raise the bar.
        weak &= ~_is_missed(seen.logits.argmax(axis=1), weak)
    return weak
