"""Studies the target without its labels."""

import numpy as np
from scipy.special import softmax

from da_keras.data.sampling import sample
from da_keras.selection import choice, claims, novelty
from da_keras.selection.observations import Observations, Study

MAX_TARGET_ROWS = 20_000


def _known(seen: Observations) -> np.ndarray:
    """Each camera is judged alone, or the one least like the source would seem to show no class at all."""
    known = np.ones(len(seen.target), bool)
    for camera in np.unique(seen.cameras):
        rows = np.flatnonzero(seen.cameras == camera)
        known[rows] = ~novelty.outliers(seen.of_target(rows))
        rows = rows[known[rows]]
        known[rows] = ~claims.unclaimed(seen.of_target(rows))
    return known | ~known.any()


def study(seen: Observations, find_unknown: bool = False) -> Study:
    """`seen.logits` are the baseline's, and they stay the beliefs about the images of no class."""
    rows = sample(len(seen.target), MAX_TARGET_ROWS, seen.seed)
    seen = seen.of_target(rows)
    known = _known(seen) if find_unknown else np.ones(len(rows), bool)
    found = choice.infer(seen.of_target(np.flatnonzero(known)))
    beliefs = softmax(seen.logits, axis=1)
    beliefs[known] = found.beliefs
    return Study(rows, beliefs, known, found.adapt, found.record)
