"""What the other images of a camera say about each one."""

import dataclasses

import numpy as np
import scipy.linalg
import scipy.sparse

from da_keras.adaptation.geometry import blocks
from da_keras.data.sampling import sample

# Neighbours are sought among this many images, which keeps time linear.
_LANDMARKS = 4000


def neighbours(points: np.ndarray, count: int, seed: int) -> scipy.sparse.csr_array:
    """The matrix that averages over the nearest others of each unit row."""
    size, landmarks = len(points), sample(len(points), _LANDMARKS, seed)
    count = min(count, len(landmarks) - 1)
    if count < 1:
        return scipy.sparse.csr_array((size, size), dtype=np.float32)
    keys, nearest = points[landmarks], []
    for rows in blocks(size):
        cosines = points[rows] @ keys.T
        cosines[np.arange(size)[rows, None] == landmarks] = -2
        nearest.append(landmarks[np.argpartition(cosines, -count, axis=1)[:, -count:]])
    weights = np.full(size * count, 1 / count, np.float32)
    return scipy.sparse.csr_array((weights, np.concatenate(nearest).ravel(), count * np.arange(size + 1)), (size, size))


@dataclasses.dataclass(frozen=True)
class Smoother:
    """Ridge regression on a camera's own images, which predicts each image from the others alone.

    Attributes:
        factor: F, where F F' is the regression's hat matrix.
    """

    factor: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, shrinkage: float) -> "Smoother":
        points = points - points.mean(axis=0)
        root = np.linalg.cholesky(points.T @ points + shrinkage * len(points) * np.eye(points.shape[1]))
        return cls(scipy.linalg.solve_triangular(root.astype(np.float32), points.T, lower=True).T)

    def __matmul__(self, values: np.ndarray) -> np.ndarray:
        leverages = np.einsum("nd,nd->n", self.factor, self.factor)[:, None]
        return (self.factor @ (self.factor.T @ values) - leverages * values) / (1 - leverages)
