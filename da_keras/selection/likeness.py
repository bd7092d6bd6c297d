"""The target's images as points, placed so that a label given to one says something about those near it."""

import numpy as np
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from da_keras.data.sampling import sample

_ROWS_FOR_AXES = 4000
_DIMENSIONS = 128
_WHITENING = 0.3
_SHARED = 0.2


def points(features: np.ndarray) -> np.ndarray:
    """Unit vectors on the target's own principal axes, of which the weaker ones are raised."""
    centred = features - features.mean(axis=0)
    some = centred[sample(len(centred), _ROWS_FOR_AXES)]
    _, spreads, axes = randomized_svd(some, min(_DIMENSIONS, *some.shape), n_iter=3, random_state=0)
    return normalize(centred @ axes.T * np.maximum(spreads / (spreads[0] or 1), 0.05) ** -_WHITENING)


def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """How alike each pair of points is: their cosine, plus a part that all share, by which class shares are learnt."""
    return a @ b.T + _SHARED
