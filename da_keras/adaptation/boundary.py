"""The border between the classes and everything else, drawn so that it can judge one new image at a time."""

import dataclasses
import warnings

import numpy as np
from scipy.cluster.vq import kmeans2, vq

from da_keras.adaptation.geometry import blocks, group_means, squared_distances, unit
from da_keras.adaptation.observations import Observations
from da_keras.adaptation.open_set import FLOOR
from da_keras.adaptation.posterior import Posterior
from da_keras.data.problem import NO_CLASS, NO_LABEL
from da_keras.data.sampling import sample

# It shapes the probability of `unknown`, and changes no label.
STEEPNESS = 8.0
# The share of known images that each part of the border may take.
_SPARED = 0.002
# These bound the work and the model's size.
_ROWS = 3000
_ROWS_PER_PROTOTYPE = 6
_MOST_PROTOTYPES = 160


@dataclasses.dataclass(frozen=True)
class Boundary:
    """An image is unknown if it is nearer to an outer prototype than to any inner one, or far from all inner ones.

    The trunk's pooled output is scaled to length 1 and then taken from `centre`. Distances are squared.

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
        for rows in blocks(len(features)):
            points = unit(features[rows, : len(self.centre)]) - self.centre
            outside = (_distances(points, self.outer) + self.handicaps).min(axis=1, initial=self.reach)
            ratios.append(_distances(points, self.inner).min(axis=1) / outside)
        return STEEPNESS * np.log(np.concatenate(ratios))


def _distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return squared_distances(a, b) + FLOOR


def _prototypes(points: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The means of groups of points, and each point's distance to the nearest one had it been left out."""
    if len(points) < 2:
        return points, np.zeros(len(points))
    count = int(np.clip(len(points) // _ROWS_PER_PROTOTYPE, 1, _MOST_PROTOTYPES))
    with warnings.catch_warnings(action="ignore"):  # Of empty groups, which are dropped.
        centres, groups = kmeans2(points, points[sample(len(points), count, seed)], minit="matrix")
    # A group of one would put a user's image into the model.
    groups = np.unique(vq(points, centres[np.bincount(groups, minlength=count) > 1])[0], return_inverse=True)[1]
    means, sizes = group_means(points, groups, groups.max() + 1), np.bincount(groups)[groups]
    distances = _distances(points, means)
    distances[np.arange(len(points)), groups] *= np.square(sizes / np.maximum(sizes - 1, 1e-3))
    return means, distances.min(axis=1)


def _handicaps(outer: np.ndarray, points: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The least with which each outer prototype takes hardly any of the points that lie `inside` away."""
    leads = np.sort(inside[:, None] - _distances(points, outer), axis=0)
    return np.maximum(leads[-1 - int(_SPARED * len(points))], 0)


def draw(posterior: Posterior, seen: Observations, seed: int) -> Boundary:
    """Parts the source and the target's scenes of some class from the blanks and the scenes of none."""
    known, ratio = posterior.probabilities.argmax(axis=1) < posterior.classes, posterior.hyper.outlier_ratio
    pooled, first = slice(seen.widths[0]), np.unique(seen.scenes, return_index=True)[1]
    centre = unit(seen.target[sample(len(seen.target), _ROWS, seed), pooled]).mean(axis=0)

    def some(features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return (unit(features[rows[sample(len(rows), _ROWS, seed)], pooled]) - centre).astype(np.float32)

    domains = [some(seen.source, np.flatnonzero(seen.labels >= 0)), some(seen.target, first[known[first]])]
    domains = [each for each in domains if len(each)] or [some(seen.target, first)]
    means, spreads = zip(*(_prototypes(each, seed) for each in domains), strict=True)
    reach = max(max(np.quantile(each, 1 - _SPARED), ratio * np.median(each), ratio * FLOOR) for each in spreads)
    inner, points = np.concatenate(means), np.concatenate(domains)
    inside = _distances(points, inner).min(axis=1)
    blanks = inner[:0] if seen.blanks is None else some(seen.blanks, np.arange(len(seen.blanks)))
    strangers = [some(seen.source, np.flatnonzero(seen.labels == NO_CLASS)), some(seen.target, np.flatnonzero(~known))]
    outer = np.concatenate([_prototypes(each, seed)[0] for each in strangers])
    handicaps = np.append(_handicaps(blanks, points, ratio**0.5 * inside), _handicaps(outer, points, inside))
    boundary = Boundary(centre, inner, np.concatenate([blanks, outer]), handicaps, float(reach))
    # An image that a person labelled becomes a prototype itself, if it would be on the wrong side.
    for row in np.flatnonzero(posterior.given != NO_LABEL):
        if (boundary.log_odds(seen.target[[row]])[0] < 0) != known[row]:
            boundary = _with_prototype(boundary, some(seen.target, np.array([row])), known[row])
    return boundary


def _with_prototype(boundary: Boundary, point: np.ndarray, is_known: bool) -> Boundary:
    if is_known:
        return dataclasses.replace(boundary, inner=np.concatenate([boundary.inner, point]))
    outer, handicaps = np.concatenate([boundary.outer, point]), np.append(boundary.handicaps, np.float32(0))
    return dataclasses.replace(boundary, outer=outer, handicaps=handicaps)
