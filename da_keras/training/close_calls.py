"""Keeps rounded features from giving a label that the exported model would not."""

from collections.abc import Callable

import numpy as np

_PROBES = 8
_AT_ONCE = 4
# Of the labels that rounding tips, about 99 in 100 have a margin within this many deviations of its changes.
_DEVIATIONS = 3


def _margins(probabilities: np.ndarray, top_two: np.ndarray) -> np.ndarray:
    second, first = np.log(np.take_along_axis(probabilities, top_two, axis=1) + 1e-30).T
    return first - second


def settle(
    probabilities: np.ndarray, predict: Callable[[np.ndarray], np.ndarray], read: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Replaces the rows whose label may depend on the rounding by `predict` of the exact features that `read` gives.

    The first rows show how far rounding moves a margin. They are the same in every round of labels, and so cached.
    Then come the narrowest margins, up to those that such a change would not tip.
    """
    top_two = np.argpartition(probabilities, -2, axis=1)[:, -2:]
    margins, settled = _margins(probabilities, top_two), probabilities.copy()
    changes: list[float] = []
    rows, pending = np.arange(min(_PROBES, len(margins))), _PROBES + np.argsort(margins[_PROBES:], kind="stable")
    while len(rows):
        settled[rows] = predict(read(rows))
        changes.extend(_margins(settled[rows], top_two[rows]) - margins[rows])
        rows, pending = pending[:_AT_ONCE], pending[_AT_ONCE:]
        rows = rows[margins[rows] <= _DEVIATIONS * np.sqrt(np.mean(np.square(changes)))]
    return settled
