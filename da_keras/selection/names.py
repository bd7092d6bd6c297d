"""Class names as evidence, for backbones whose text tower embeds them beside the images."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import entr

from da_keras.data.sampling import sample
from da_keras.selection import shares
from da_keras.selection.geometry import class_means

SCALE = 100.0
_MOST_ROWS = 20_000
_BEST_SHARE = 0.25
_TOLERANCE = 0.5
# Where no name fits well, soft probabilities would hide that the target has only a few of the classes.
_SHARPNESS = 2


def logits(features: np.ndarray, names: np.ndarray) -> np.ndarray:
    """The classifier that knows the names alone. `names` are unit vectors `[classes, D]`."""
    return (SCALE * (features @ names.T) / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-9)).astype(np.float32)


def weight(source: np.ndarray, labels: np.ndarray, names: np.ndarray) -> float:
    """From 0 to 1: the square of the names' balanced accuracy on the source, scaled so that chance is 0."""
    right = logits(source, names).argmax(axis=1) == labels
    chance = 1 / len(names)
    return max(0.0, (float(class_means(right[:, None], labels).mean()) - chance) / (1 - chance)) ** 2


def evened(scores: np.ndarray) -> np.ndarray:
    """The names' logits with less of the bias that makes one wording match every image a little better than another."""
    equal = np.full(scores.shape[1], 1 / scores.shape[1])
    return np.log(shares.pull(shares.probabilities(_SHARPNESS * scores), [equal], _TOLERANCE)) / _SHARPNESS


def coverage(scores: np.ndarray) -> float:
    """The effective share of the classes that these logits use: 1 if each gets as many images."""
    return float(np.exp(entr(np.bincount(scores.argmax(axis=1)) / len(scores)).sum())) / scores.shape[1]


def stand_in(target: np.ndarray, names: np.ndarray, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The target rows that match the names best, and their labels, to stand in for a source.

    Every class gets a row. One is used twice only if there are fewer rows than classes.
    """
    rows = sample(len(target), _MOST_ROWS, seed)
    rows = np.resize(rows, max(len(rows), len(names)))
    scores = evened(logits(target[rows], names))
    labels, chosen = scores.argmax(axis=1), np.zeros(len(rows), bool)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        chosen[members[np.argsort(-scores[members, label])[: round(_BEST_SHARE * len(rows) / len(names))]]] = True
    classes, best = linear_sum_assignment(scores.T, maximize=True)
    labels[best], chosen[best] = classes, True
    return rows[chosen], labels[chosen].astype(np.int32)
