"""The source's labels that are most likely wrong, from out-of-fold predictions in closed form."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from da_keras.data.sampling import sample

_RIDGE = 0.3
_COMPONENTS = 256
_ROWS_AT_ONCE = 2000


class Suspect(NamedTuple):
    """A source row, and the class that the other scenes suggest for it."""

    row: int
    suggestion: int


def _embed(features: np.ndarray, widths: Sequence[int], seed: int) -> np.ndarray:
    """Principal components of the standardised layers. The pooled output weighs as much as all the others."""
    some = np.asarray(features[sample(len(features), _ROWS_AT_ONCE, seed)], np.float32)
    weights = np.array([max(len(widths) - 1, 1), *[1] * (len(widths) - 1)])
    mean, deviation = some.mean(axis=0), some.std(axis=0)
    scale = np.repeat((weights / weights.sum() / widths) ** 0.5, widths) / (deviation + 1e-3 * deviation.mean() + 1e-12)
    scale = scale.astype(np.float32)
    axes = randomized_svd((some - mean) * scale, min(_COMPONENTS, *some.shape), n_iter=1, random_state=seed)[2]
    starts, basis = range(0, len(features), _ROWS_AT_ONCE), (axes * scale).T
    return np.concatenate([(features[i : i + _ROWS_AT_ONCE] - mean) @ basis for i in starts])


def out_of_fold(x: np.ndarray, y: np.ndarray, weights: np.ndarray, scenes: np.ndarray) -> np.ndarray:
    """Each row's prediction by the weighted ridge regression of `y` on `x` that leaves its scene out."""
    gram, moments = (x.T * weights) @ x + _RIDGE * np.eye(x.shape[1]), (x.T * weights) @ y
    inverse = np.linalg.inv(gram)
    fitted, leverage = x @ (inverse @ moments), weights * np.einsum("nd,nd->n", x @ inverse, x)
    predicted = (fitted - leverage[:, None] * y) / (1 - leverage[:, None])
    order = np.argsort(scenes, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(scenes[order])) + 1):
        own = x[rows].T * weights[rows]
        if len(rows) > x.shape[1]:
            predicted[rows] = x[rows] @ np.linalg.solve(gram - own @ x[rows], moments - own @ y[rows])
        elif len(rows) > 1:
            hat = x[rows] @ inverse @ own
            predicted[rows] = np.linalg.solve(np.eye(len(rows)) - hat, fitted[rows] - hat @ y[rows])
    return predicted


def find(
    features: np.ndarray, widths: Sequence[int], labels: np.ndarray, scenes: np.ndarray, seed: int = 0
) -> list[Suspect]:
    """The rows for which the other scenes suggest another class, the worst first.

    A row with a negative label takes no part. A class of one scene has nothing to be compared with, and no suspect.
    """
    rows = np.flatnonzero(labels >= 0)
    classes, given = np.unique(labels[rows], return_inverse=True)
    if len(classes) < 2:
        return []
    scenes = np.unique(scenes[rows], return_inverse=True)[1]
    x = np.pad(_embed(features, widths, seed)[rows].astype(float), ((0, 0), (0, 1)), constant_values=1)
    y, weights = np.eye(len(classes))[given], 1 / np.bincount(scenes)[scenes]
    # Every class weighs the same, or all of a rare one would be suspect.
    weights *= weights.sum() / len(classes) / np.bincount(given, weights)[given]
    scores = out_of_fold(x, y, weights, scenes)
    margins = scores.max(axis=1) - scores[y > 0]
    comparable = np.bincount(np.unique([given, scenes], axis=1)[0])[given] > 1
    order = np.argsort(-margins, kind="stable")
    return [Suspect(int(rows[i]), int(classes[scores[i].argmax()])) for i in order if margins[i] > 0 and comparable[i]]
