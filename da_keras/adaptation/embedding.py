"""The fixed map from a trunk's layers to the space in which the model works."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True)
class Embedding:
    """z = ((x - mean) @ basis), for features x `[N, D]`, `mean` `[D]` and `basis` `[D, d]`."""

    mean: np.ndarray
    basis: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return ((features - self.mean) @ self.basis).astype(np.float32)
