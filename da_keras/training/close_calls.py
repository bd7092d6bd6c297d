"""Keeps rounded features from giving a label that the exported model would not."""

from collections.abc import Callable

import numpy as np

_AT_ONCE = 16


def _margins(probabilities: np.ndarray, top_two: np.ndarray) -> np.ndarray:
    second, first = np.log(np.take_along_axis(probabilities, top_two, axis=1) + 1e-30).T
    return first - second


def settle(
    probabilities: np.ndarray, predict: Callable[[np.ndarray], np.ndarray], read: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Replaces the rows whose label may depend on the rounding by `predict` of the exact features that `read` gives.

    It starts with the narrowest margins, and stops at those wider than the largest change that it has seen.
    """
    top_two = np.argpartition(probabilities, -2, axis=1)[:, -2:]
    margins, largest_change, settled = _margins(probabilities, top_two), 0.0, probabilities.copy()
    order = np.argsort(margins, kind="stable")
    for start in range(0, len(order), _AT_ONCE):
        close = order[start : start + _AT_ONCE]
        if start and margins[close[0]] > largest_change:
            break
        settled[close] = predict(read(close))
        largest_change = max(largest_change, np.abs(_margins(settled[close], top_two[close]) - margins[close]).max())
    return settled
