"""What the source says of the classes: their means, a linear discriminant, and how well their names fit them."""

from typing import NamedTuple

import numpy as np

from da_keras.adaptation.geometry import unit
from da_keras.adaptation.observations import Observations
from da_keras.data.sampling import sample

# These bound the work.
_NULL_DIRECTIONS = 600
_OFFSET_STEPS = 10


def pool(means: np.ndarray, sizes: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From each source's class `means` `[S, C, D]`, the common ones and each source's offset from them.

    A source's means err by their sampling noise and by its distance from the target's `centre`, and are weighted by
    that. So a few labels from the target's own camera outweigh a large catalogue.
    """

    def average(weights: np.ndarray, values: np.ndarray, axis: int) -> np.ndarray:
        return (values * (weights / weights.sum(axis, keepdims=True).clip(1e-9))[..., None].astype(np.float32)).sum(
            axis
        )

    weights = sizes / (1 + sizes * np.square((average(sizes, means, 1) - centre) * scale).sum(axis=1, keepdims=True))
    offsets = np.zeros_like(means[:, 0])
    for _ in range(1 if len(means) == 1 else _OFFSET_STEPS):
        pooled = average(weights, means - offsets[:, None], 0)
        offsets = average(weights, means - pooled, 1)
    return pooled, offsets


class Discriminant(NamedTuple):
    """Linear class scores, and what the source says of their errors.

    Attributes:
        weights: `[D, classes]`.
        held_out: `[N, classes]`, each source image's scores about its class's, had it been left out.
        null: `[D, K]`, directions that are found in the same way from random targets, and so hold no class. Together
            they are as long as the weights.
    """

    weights: np.ndarray
    held_out: np.ndarray
    null: np.ndarray


def ridge(residuals: np.ndarray, means: np.ndarray, nuisances: np.ndarray, shrinkage: float) -> Discriminant:
    """Ridge regression on equally weighted classes, solved in the dual. All rows are `[N, D]`.

    `residuals` are the source's rows less their class's mean. `nuisances` are further changes that hold no class.
    """
    parts = [part / max(1, len(part)) ** 0.5 for part in (residuals, means, nuisances)]
    rows, count = np.concatenate(parts, dtype=np.float32), len(residuals)
    precision = np.linalg.inv(rows @ rows.T + shrinkage * np.eye(len(rows))).astype(np.float32)
    # A class of few examples gets short weights, which fit those and score new images low (Kang et al., 2020).
    weights = unit(precision[count : count + len(means)] @ rows).T
    weights -= weights.mean(axis=1, keepdims=True)
    held_out = residuals @ weights / (shrinkage * precision.diagonal()[:count, None])
    # The means' own rows would take uneven classes for an offset. They serve only if each class has one example.
    among = count if residuals.any() else count + len(means)
    null = (precision[sample(among, _NULL_DIRECTIONS)] @ rows).T
    return Discriminant(weights, held_out, null * np.linalg.norm(weights) / (np.linalg.norm(null) + 1e-9))


def name_accuracy(seen: Observations) -> float:
    """The names' balanced accuracy on the source, from 0 at chance to 1. Two images at chance are counted in."""
    rows = np.flatnonzero(seen.labels >= 0)
    if seen.names is None or not len(rows):
        return 0.0
    right = (seen.source[:, : seen.widths[0]] @ seen.names.T).argmax(axis=1)[rows] == seen.labels[rows]
    sizes = np.bincount(seen.labels[rows])
    accuracy = (right / sizes[seen.labels[rows]]).sum() / np.count_nonzero(sizes)
    return max(0.0, float(accuracy * seen.classes - 1) / max(1, seen.classes - 1)) * len(rows) / (len(rows) + 2)
