"""Keeps rounded features from giving a label that the exported model would not."""

from collections.abc import Callable

import numpy as np

from da_keras.fitting.sight import Sight
from da_keras.selection.decision import Decision
from da_keras.selection.observations import Observations
from da_keras.training.tower import Tower

_AT_ONCE = 32


def _margins(probabilities: np.ndarray, top_two: np.ndarray) -> np.ndarray:
    second, first = np.log(np.take_along_axis(probabilities, top_two, axis=1) + 1e-30).T
    return first - second


def settle(
    features: np.ndarray, predict: Callable[[np.ndarray], np.ndarray], read: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose label may depend on the rounding, and their exact features, which `read` gives by row.

    It starts with the narrowest margins, and stops at those wider than the largest change that it has seen.
    """
    probabilities = predict(features)
    top_two = np.argpartition(probabilities, -2, axis=1)[:, -2:]
    margins, largest_change, exact = _margins(probabilities, top_two), 0.0, []
    order = np.argsort(margins, kind="stable")
    for start in range(0, len(order), _AT_ONCE):
        close = order[start : start + _AT_ONCE]
        if start and margins[close[0]] > largest_change:
            break
        exact.append(read(close))
        largest_change = max(
            largest_change, np.abs(_margins(predict(exact[-1]), top_two[close]) - margins[close]).max()
        )
    return order[: sum(map(len, exact))], np.concatenate(exact)


def answers(sight: Sight, tower: Tower, decision: Decision, seen: Observations) -> tuple[np.ndarray, ...]:
    """The classifier's probabilities for the target, and the rows and features that were read again for them."""
    probabilities = decision.probabilities(seen.target, seen.logits)
    if tower.trunk or not sight.reader.is_rounded:
        return probabilities, np.zeros(0, int), seen.target[:0]

    def predict(features: np.ndarray) -> np.ndarray:
        return decision.probabilities(features, tower.outputs(features))

    images = sight.problem.target.images
    rows, exact = settle(seen.target, predict, lambda rows: sight.reader.exact_rows([images[i] for i in rows]))
    sight.reader.release()
    probabilities[rows] = predict(exact)
    return probabilities, rows, exact
