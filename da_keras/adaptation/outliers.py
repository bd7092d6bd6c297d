"""The target's images that show nothing, or lie far from the source. `docs/unknown.md` has the rules."""

import numpy as np

from da_keras.adaptation.geometry import blocks, group_means, sample_by_class, squared_distances, unit
from da_keras.adaptation.hyperparameters import Hyperparameters
from da_keras.adaptation.observations import Observations
from da_keras.data.problem import NO_CLASS

# Added to squared distances between unit rows, so that rounding cannot decide between two tiny ones.
FLOOR = 2e-3
# The share of an even class that stands in for its source, where there are only names.
_STAND_INS = 0.2
# It bounds the work.
_ROWS = 2000


def distances(seen: Observations, features: np.ndarray, others: np.ndarray) -> np.ndarray:
    """From each row to the nearest of the `others`: squared, between the directions of the pooled outputs."""
    pooled = slice(seen.widths[0])
    keys = unit(others[:, pooled])
    parts = (squared_distances(unit(features[rows, pooled]), keys) for rows in blocks(len(features)))
    return np.concatenate([part.min(axis=1, initial=4) for part in parts]) + FLOOR


def outliers(seen: Observations, hyper: Hyperparameters, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Whether each image is a picture of nothing; and whether it lies far further from the source than its camera does.

    A far image must also be further than pictures of nothing are. A nearer one may show the classes in another style.
    """
    classed, ratio = np.flatnonzero(seen.labels >= 0), hyper.outlier_ratio
    source = seen.source[classed[sample_by_class(seen.labels[classed], _ROWS, seed)], : seen.widths[0]]
    blanks = source[:0] if seen.blanks is None else seen.blanks
    if not len(source) and seen.names is not None:  # The images that match each name best take its place.
        pooled = seen.target[:, : seen.widths[0]]
        best = np.argsort(-(unit(pooled) @ seen.names.T), axis=0)[: 1 + int(_STAND_INS * len(pooled) / seen.classes)]
        source = pooled[best.ravel()[:_ROWS]]
    gaps = distances(seen, seen.target, source)
    is_blank, is_far = ratio * distances(seen, seen.target, blanks) < gaps, np.zeros(len(gaps), bool)
    if not len(classed):
        return is_blank, is_far
    to_blanks = np.median(distances(seen, blanks, source)) if len(blanks) else 0
    least = max(ratio * unit(source).var(axis=0).sum(), to_blanks)
    for camera in np.unique(seen.target_domains[~is_blank]):
        rows = (seen.target_domains == camera) & ~is_blank
        is_far[rows] = gaps[rows] > max(least, ratio * np.median(gaps[rows]))
    return is_blank, is_far


def like_examples(seen: Observations, rows: np.ndarray, guesses: np.ndarray, hyper: Hyperparameters) -> np.ndarray:
    """Whether each of these target rows is nearer to an example of no class than to any class.

    The classes are the source's images, and the means of the rows with the same of the `guesses`.
    """
    examples = seen.source[seen.labels == NO_CLASS]
    if not len(examples):
        return np.zeros(len(rows), bool)
    pooled, classed = seen.target[rows, : seen.widths[0]], np.flatnonzero(seen.labels >= 0)
    gaps = distances(seen, pooled, examples)
    # The half that is far from the examples shows what the classes look like in this camera.
    means = group_means(pooled, guesses, seen.classes, gaps >= np.median(gaps))
    source = seen.source[classed[sample_by_class(seen.labels[classed], _ROWS, 0)], : seen.widths[0]]
    return hyper.outlier_ratio**0.5 * gaps < distances(seen, pooled, np.concatenate([means, source]))


def like_added_classes(seen: Observations) -> np.ndarray:
    """Whether each target row's nearest example is of a class that the labels of an earlier target added."""
    features, labels = seen.labelled()
    is_added = labels >= seen.classes
    if not is_added.any():
        return np.zeros(len(seen.target), bool)
    rows = np.flatnonzero(~is_added)
    others = [features[rows[sample_by_class(labels[rows], _ROWS, 0)]], seen.source[seen.labels == NO_CLASS]]
    others += [] if seen.blanks is None else [seen.blanks]
    return distances(seen, seen.target, features[is_added]) < distances(seen, seen.target, np.concatenate(others))
