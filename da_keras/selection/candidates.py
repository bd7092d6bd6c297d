"""Labels the target from several starts, each by rounds of closed-form self-training."""

import dataclasses
from collections.abc import Iterable

import numpy as np
import scipy.linalg
import scipy.sparse

from da_keras.selection import shares
from da_keras.selection.geometry import Geometry, class_means, unit
from da_keras.selection.shares import normalise, probabilities

_SMOOTHING_STEPS = 4
# A covariance from this many images is shrunk by one more mean eigenvalue.
_FEW_IMAGES = 256
_BLOCK = 4096


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How a candidate is made.

    Attributes:
        rounds: of self-training.
        source_weight: of the source against the target in the class means and their shared covariance.
        shrinkage: added to the covariance, as a multiple of its mean eigenvalue. A small target gets more.
        scale: turns cosines into logits.
        smoothing: the weight of a link in the graph, against 1 for an image's own prediction.
        tolerance: for `shares.pull`, as a multiple of the baseline's doubt: a sure one makes few mistakes.
    """

    rounds: int = 12
    source_weight: float = 0.3
    shrinkage: float = 0.6
    scale: float = 12.0
    smoothing: float = 0.5
    tolerance: float = 0.5


def _whitened(geometry: Geometry, recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """The centred target and source class means, on axes along which the two domains together have unit variance."""
    source, target, weight = geometry.source - geometry.source.mean(axis=0), geometry.centred, recipe.source_weight
    total = (target.T @ target / len(target) + weight * source.T @ source / len(source)) / (1 + weight)
    ridge = (recipe.shrinkage + _FEW_IMAGES / len(target)) * np.trace(total) / len(total) + 1e-6
    root = np.linalg.cholesky(total + ridge * np.eye(len(total)))
    axes = scipy.linalg.solve_triangular(root, np.eye(len(root)), lower=True).T.astype(np.float32)
    return target @ axes, (geometry.means - geometry.means.mean(axis=0)) @ axes


def _discriminant_cosines(
    target: np.ndarray, anchors: np.ndarray, cameras: np.ndarray, beliefs: np.ndarray, source_weight: float
) -> np.ndarray:
    """Cosines of target images to class means in the space of a linear discriminant fitted on both domains.

    Each camera is moved to where the source would lie if it had that camera's class shares, and then the domains share
    each class's mean. That aligns first and second moments without assuming equal shares. `target` and `anchors` come
    from `_whitened`, so the covariance within classes is the identity less that between them.
    """
    members, (count, classes) = normalise(beliefs**2), beliefs.shape
    target = target + (class_means(members, cameras) @ anchors)[cameras]
    source_mass = source_weight * count / classes + 1
    mass = source_mass + members.sum(axis=0)
    means = (source_mass * anchors + members.T @ target) / mass[:, None]
    centre, weights = means.mean(axis=0), mass / mass.sum()
    _, spreads, span = np.linalg.svd(means - centre, full_matrices=False)
    span = span[spreads >= 0.01 * spreads[0]].T
    between = (means - weights @ means) @ span
    values, vectors = np.linalg.eigh((between.T * weights) @ between)
    axes = span @ (vectors / np.sqrt(np.maximum(1 - values, 0.05)))
    points = (target - centre) @ axes
    # An image near the centre has no clear direction. With two classes its plain cosine would still be 1 or -1.
    squares = np.square(points).sum(axis=1, keepdims=True)
    return points / np.sqrt(0.7 * squares + 0.3 * squares.mean() + 1e-12) @ unit((means - centre) @ axes).T


def _links(geometry: Geometry, p: np.ndarray) -> scipy.sparse.csr_array:
    """The graph with each link weakened by how much the predictions `p` differ at its ends.

    In an unfamiliar style all images look alike, and smoothing over the plain graph would merge whole classes.
    """
    links, roots = geometry.graph.tocoo(), np.sqrt(p)
    blocks = (slice(i, i + _BLOCK) for i in range(0, links.nnz + 1, _BLOCK))
    overlap = np.concatenate([(roots[links.row[b]] * roots[links.col[b]]).sum(axis=1) for b in blocks])
    return scipy.sparse.csr_array((links.data * overlap**2, links.coords), links.shape)


def label(
    geometry: Geometry,
    starts: Iterable[np.ndarray],
    logits: np.ndarray,
    prior: np.ndarray,
    doubt: float,
    recipe: Recipe,
) -> list[np.ndarray]:
    """Class probabilities for the target from each of the logits in `starts`.

    `logits` tell which links of the graph to trust, and `prior` is added to the logits of every round. `doubt` is
    1 less the baseline's mean confidence.
    """
    target, anchors = _whitened(geometry, recipe)
    expected = [geometry.shares, np.full(len(anchors), 1 / len(anchors))]
    links = recipe.smoothing * _links(geometry, probabilities(logits / 2))
    totals = 1 + links.sum(axis=1)[:, None]

    def settle(scores: np.ndarray) -> np.ndarray:
        smoothed = own = shares.pull(probabilities(scores), expected, recipe.tolerance * doubt)
        for _ in range(_SMOOTHING_STEPS):
            smoothed = (own + links @ smoothed) / totals
        return smoothed

    def train(start: np.ndarray) -> np.ndarray:
        beliefs = settle(start)
        for _ in range(recipe.rounds):
            cosines = _discriminant_cosines(target, anchors, geometry.cameras, beliefs, recipe.source_weight)
            beliefs = settle(recipe.scale * cosines + prior)
        return beliefs

    return [train(start) for start in starts]
