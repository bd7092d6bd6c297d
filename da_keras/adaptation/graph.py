"""Each image's nearest neighbours, and averages over them."""

import numpy as np
import scipy.sparse

from da_keras.adaptation.geometry import blocks

_WALK = 8


def neighbours(points: np.ndarray, among: np.ndarray, count: int) -> scipy.sparse.csr_array:
    """The matrix `[N, N]` that averages over each unit row's nearest others, which are sought `among` these rows."""
    size, count = len(points), min(count, len(among) - 1)
    if count < 1:
        return scipy.sparse.eye_array(size, dtype=np.float32, format="csr")
    keys, nearest = points[among], []
    for rows in blocks(size):
        cosines = points[rows] @ keys.T
        cosines[np.arange(size)[rows, None] == among] = -2
        nearest.append(among[np.argpartition(cosines, -count, axis=1)[:, -count:]])
    weights = np.full(size * count, 1 / count, np.float32)
    return scipy.sparse.csr_array((weights, np.concatenate(nearest).ravel(), count * np.arange(size + 1)), (size, size))


def smoothed(values: np.ndarray, links: scipy.sparse.csr_array, share: float) -> np.ndarray:
    """The rows averaged over a short random walk, which goes on to a neighbour with the chance `share`."""
    result = values
    for _ in range(_WALK):
        result = (1 - share) * values + share * (links @ result)
    return result
