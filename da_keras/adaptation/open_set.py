"""The target's images that are of none of the classes. `docs/unknown.md` has the equations."""

import numpy as np
import scipy.sparse
from scipy.special import expit, logit

from da_keras.adaptation.geometry import blocks, group_means, sample_by_class, squared_distances, unit
from da_keras.adaptation.graph import neighbours
from da_keras.adaptation.hyperparameters import Hyperparameters
from da_keras.adaptation.observations import Observations
from da_keras.data.problem import NO_CLASS

# Added to squared distances between unit rows, so that rounding cannot decide between two tiny ones.
FLOOR = 2e-3
# The share of a class that is its core, and the weight of an image's own value when it is smoothed.
_CORE = _RESTART = 0.2
# These bound the work.
_ROWS = 2000
_STEPS = 12


def distances(seen: Observations, features: np.ndarray, others: np.ndarray) -> np.ndarray:
    """From each row to the nearest of the `others`: squared, between the directions of the pooled outputs."""
    pooled = slice(seen.widths[0])
    keys = unit(others[:, pooled])
    parts = (squared_distances(unit(features[rows, pooled]), keys) for rows in blocks(len(features)))
    return np.concatenate([part.min(axis=1, initial=4) for part in parts]) + FLOOR


def outliers(seen: Observations, hyper: Hyperparameters, seed: int) -> np.ndarray:
    """Whether each image is a picture of nothing, or lies far further from the source than its camera's others do.

    A far image must also be further than pictures of nothing are. A nearer one may show the classes in another style.
    """
    classed, ratio = np.flatnonzero(seen.labels >= 0), hyper.outlier_ratio
    source = seen.source[classed[sample_by_class(seen.labels[classed], _ROWS, seed)], : seen.widths[0]]
    blanks = source[:0] if seen.blanks is None else seen.blanks
    if not len(source) and seen.names is not None:  # The images that match each name best take its place.
        pooled = seen.target[:, : seen.widths[0]]
        best = np.argsort(-(unit(pooled) @ seen.names.T), axis=0)[: 1 + int(_CORE * len(pooled) / seen.classes)]
        source = pooled[best.ravel()[:_ROWS]]
    gaps = distances(seen, seen.target, source)
    found = ratio * distances(seen, seen.target, blanks) < gaps
    if not len(classed):
        return found
    least = max(
        ratio * unit(source).var(axis=0).sum(), np.median(distances(seen, blanks, source)) if len(blanks) else 0
    )
    for camera in np.unique(seen.target_domains[~found]):
        rows = (seen.target_domains == camera) & ~found
        found[rows] = gaps[rows] > max(least, ratio * np.median(gaps[rows]))
    return found


def _smoothed(values: np.ndarray, links: scipy.sparse.csr_array) -> np.ndarray:
    """Averaged over a short random walk on the graph, so that a group stands or falls as one."""
    result = values
    for _ in range(_STEPS):
        result = _RESTART * values + (1 - _RESTART) * (links @ result)
    return result


def _fits(
    points: np.ndarray, labels: np.ndarray, means: np.ndarray, links: scipy.sparse.csr_array
) -> tuple[np.ndarray, float]:
    """Each unit row's cosine to the core of its class, and how much the cores resemble the source's `means`.

    A class's core is the mean of the rows that match the source's class best. It is of their own domain.
    """
    matches = _smoothed(points @ unit(means).T, links)
    best = np.argsort(-matches, axis=0)[: max(3, int(_CORE * len(points) / len(means)))]
    fits = np.einsum("nd,nd->n", points, unit(points[best].mean(axis=0))[labels])
    return _smoothed(fits, links), float(np.median(np.take_along_axis(matches, best, axis=0).mean(axis=0)))


def _novelty(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, posterior: np.ndarray, hyper: Hyperparameters, seed: int
) -> tuple[np.ndarray, float]:
    """Also returns the resemblance of these rows' classes to the source's."""
    target, means = target - target.mean(axis=0), group_means(source, labels, posterior.shape[1])
    links = neighbours(unit(target), hyper.neighbours, seed)
    within = sum(x.T @ x / len(x) for x in (source - means[labels], target - links @ target))
    values, vectors = np.linalg.eigh(within)
    axes, middle = vectors / np.sqrt(values + 2 * values.mean() + 1e-12), means.mean(axis=0)
    source, means = source - middle, means - middle
    points = unit((target + posterior.mean(axis=0) @ means) @ axes)
    fits, resemblance = _fits(points, posterior.argmax(axis=1), means @ axes, links)
    own, _ = _fits(unit(source @ axes), labels, means @ axes, neighbours(unit(source), hyper.neighbours, seed))
    bar = hyper.novelty_bar * (1 - (hyper.least_resemblance / max(resemblance, 1e-3)) ** 2)
    log_ratios = (min(bar, np.quantile(own, 0.1) - hyper.novelty_width) - fits) / hyper.novelty_width
    chances = np.full(len(target), 0.5)
    for _ in range(_STEPS):
        chances = expit(log_ratios + logit((chances.sum() + 1) / (len(chances) + 2)))
    return chances, resemblance


def novelty(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, posterior: np.ndarray, hyper: Hyperparameters, seed: int
) -> np.ndarray:
    """For each of a camera's scenes, the chance that it is of a class which the source lacks.

    A poor fit says so only where the classes stand out in both domains. And if the scenes that fit poorly hold the
    classes again, the camera has several styles, and nothing is called novel.
    """
    classes = posterior.shape[1]
    if len(np.unique(labels)) < classes:
        return np.zeros(len(target))
    chances, _ = _novelty(source, labels, target, posterior, hyper, seed)
    if len(rows := np.flatnonzero(chances > 0.5)) > classes:
        chances *= _novelty(source, labels, target[rows], posterior[rows], hyper, seed)[1] < hyper.least_resemblance
    return chances


def like_examples(seen: Observations, guesses: np.ndarray, hyper: Hyperparameters) -> np.ndarray:
    """Whether each image is nearer to an example of no class than to the source, or to the means of the `guesses`."""
    examples = seen.source[seen.labels == NO_CLASS]
    if not len(examples):
        return np.zeros(len(seen.target), bool)
    gaps, pooled = distances(seen, seen.target, examples), seen.target[:, : seen.widths[0]]
    # The half that is far from the examples shows what the classes look like in this camera.
    means = group_means(pooled, guesses, seen.classes, gaps >= np.median(gaps))
    classed = np.flatnonzero(seen.labels >= 0)
    known = np.concatenate(
        [means, seen.source[classed[sample_by_class(seen.labels[classed], _ROWS, 0)], : seen.widths[0]]]
    )
    return hyper.outlier_ratio**0.5 * gaps < distances(seen, seen.target, known)
