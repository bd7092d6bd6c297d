"""The border between the classes and everything else, drawn so that it can judge one new image at a time."""

import dataclasses

import numpy as np
from scipy.cluster.vq import vq
from sklearn.cluster import MiniBatchKMeans

from da_keras.data.problem import NO_LABEL
from da_keras.data.sampling import sample
from da_keras.selection.geometry import class_means, unit
from da_keras.selection.observations import Observations

# Added to every squared distance, so that rounding cannot decide between two tiny ones.
FLOOR = 2e-3
STEEPNESS = 8.0
_ROWS = 4000
_BLOCK = 4096
_ROWS_PER_PROTOTYPE = 6
_BLANK_MARGIN = 1.25


@dataclasses.dataclass(frozen=True)
class Boundary:
    """An image is unknown if it is nearer to an outer prototype than to any inner one, or far from all inner ones.

    Features are scaled to length 1 and then taken from `centre`. Distances are squared.

    Attributes:
        inner, outer: the prototypes `[K, D]` of images that have a class, and of those that have none.
        handicaps: added to the distance to each outer prototype.
        reach: the distance from the inner prototypes at which an image becomes unknown.
    """

    centre: np.ndarray
    inner: np.ndarray
    outer: np.ndarray
    handicaps: np.ndarray
    reach: float

    def log_odds(self, features: np.ndarray) -> np.ndarray:
        """For `unknown` against an image's best class, `[N]`."""
        ratios = []
        for start in range(0, len(features), _BLOCK):
            points = _points(features[start : start + _BLOCK]) - self.centre
            outside = (_distances(points, self.outer) + self.handicaps).min(axis=1, initial=self.reach)
            ratios.append(_distances(points, self.inner).min(axis=1) / outside)
        return STEEPNESS * np.log(np.concatenate(ratios))


def _points(features: np.ndarray) -> np.ndarray:
    return unit(np.asarray(features, np.float32))


def _distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.maximum(np.square(a).sum(axis=1)[:, None] - 2 * a @ b.T + np.square(b).sum(axis=1), 0) + FLOOR


def _prototypes(points: np.ndarray, most: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The means of groups of points, and each point's distance to the nearest one had it been left out."""
    if len(points) < 2:
        return points, np.zeros(len(points))
    count = int(np.clip(len(np.unique(points, axis=0)) // _ROWS_PER_PROTOTYPE, 1, most))
    model = MiniBatchKMeans(count, batch_size=_ROWS, max_iter=10, reassignment_ratio=0, random_state=seed).fit(points)
    # A group of one would put a user's image into the model.
    sizes = np.bincount(model.labels_, minlength=count)
    groups = np.unique(vq(points, model.cluster_centers_[sizes > 1])[0], return_inverse=True)[1]
    means, sizes = class_means(points, groups), np.bincount(groups)[groups]
    distances = _distances(points, means)
    distances[np.arange(len(points)), groups] *= np.square(sizes / np.maximum(sizes - 1, 1e-3))
    return means, distances.min(axis=1)


def _reach(distances: np.ndarray) -> float:
    """A distance that a few in a thousand more such images would pass.

    A few odd images can stretch the tail, and near copies the log-normal guess at it, so the lesser of the two counts.
    """
    median, high, highest = np.quantile(np.maximum(distances, FLOOR), (0.5, 0.95, 0.995))
    return float(max(min(1.25 * highest, high**2 / median), 2.5 * median))


def _handicaps(outer: np.ndarray, points: np.ndarray, inside: np.ndarray, spared: int) -> np.ndarray:
    """The least with which each outer prototype takes at most `spared` of the points that lie `inside` away."""
    return np.maximum(np.sort(inside[:, None] - _distances(points, outer), axis=0)[-1 - spared], 0)


def draw(seen: Observations, known: np.ndarray) -> Boundary:
    """`known` says which of the target's rows have a class."""

    def some(features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return _points(features[rows[sample(len(rows), _ROWS, seen.seed)]]) - centre

    centre = _points(seen.target[sample(len(seen.target), _ROWS, seen.seed)]).mean(axis=0)
    source, target = some(seen.source, np.arange(len(seen.source))), some(seen.target, np.flatnonzero(known))
    most = int(np.clip(2 * seen.logits.shape[1], 48, 192))
    means, spreads = zip(_prototypes(source, most // 2, seen.seed), _prototypes(target, most, seen.seed), strict=True)
    reach = max(_reach(each) for each in spreads if len(each))
    inner, points = np.concatenate(means), np.concatenate([source, target])
    inside = _distances(points, inner).min(axis=1)
    blanks = source[:0] if seen.blanks is None else _points(seen.blanks) - centre
    strangers = _prototypes(some(seen.target, np.flatnonzero(~known)), most, seen.seed)[0]
    handicaps = [
        _handicaps(blanks, points, _BLANK_MARGIN * inside, len(points) // 500),
        _handicaps(strangers, points, inside, len(points) // 200),
    ]
    boundary = Boundary(centre, inner, np.concatenate([blanks, strangers]), np.concatenate(handicaps), reach)
    return _obeying(boundary, seen, known)


def _obeying(boundary: Boundary, seen: Observations, known: np.ndarray) -> Boundary:
    """Makes a prototype of each image that the user labelled, and that is still on the wrong side."""
    for row in np.flatnonzero(seen.given != NO_LABEL):
        if (boundary.log_odds(seen.target[[row]])[0] < 0) != known[row]:
            point = _points(seen.target[[row]]) - boundary.centre
            if known[row]:
                boundary = dataclasses.replace(boundary, inner=np.concatenate([boundary.inner, point]))
            else:
                outer, handicaps = np.concatenate([boundary.outer, point]), np.append(boundary.handicaps, np.float32(0))
                boundary = dataclasses.replace(boundary, outer=outer, handicaps=handicaps)
    return boundary
