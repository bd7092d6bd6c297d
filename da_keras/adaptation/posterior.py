"""What is believed of each target image, and how labels change that."""

import dataclasses
from pathlib import Path

import numpy as np
from scipy.special import softmax

from da_keras.adaptation.embedding import Embedding
from da_keras.data.problem import NO_CLASS, NO_LABEL


@dataclasses.dataclass(frozen=True)
class Posterior:
    """Attributes:
    embedding: maps the target's features to `target`.
    source, labels: embedded source rows, moved onto the target, and their classes. There may be none.
    target, scenes: every target row, embedded, and its scene.
    probabilities: `[N, classes + 1]`. The last column is the background: an image of none of the classes.
    given: the labels that it is conditioned on: a class index, `NO_CLASS` or `NO_LABEL` for each row.
    contradicted: for each row whose label the others contradict, the label that they suggest. Else `NO_LABEL`.
    layer_weights: the share of each layer in the embedding.
    """

    embedding: Embedding
    source: np.ndarray
    labels: np.ndarray
    target: np.ndarray
    scenes: np.ndarray
    probabilities: np.ndarray
    given: np.ndarray
    contradicted: np.ndarray
    layer_weights: np.ndarray
    prior: np.ndarray

    @property
    def classes(self) -> int:
        return self.probabilities.shape[1] - 1

    def condition(self, given: np.ndarray, classes: int | None = None) -> "Posterior":
        """With these labels in place of any earlier ones. A larger `classes` adds classes after the others."""
        count, old = classes or self.classes, self.prior.shape[1] - 1
        prior = np.insert(self.prior, [old] * (count - old), 0, axis=1)
        rows = np.flatnonzero(given != NO_LABEL)
        if not len(rows):
            return dataclasses.replace(self, probabilities=prior, given=given)
        wanted = np.eye(count + 1)[np.where(given[rows] == NO_CLASS, count, given[rows])]
        kernel = self.target @ self.target[rows].T / np.square(self.target).sum(axis=1).mean()
        weights = np.linalg.solve(kernel[rows] + 0.1 * np.eye(len(rows)), wanted - prior[rows] / 2)
        probabilities = softmax(8 * (prior / 2 + kernel @ weights), axis=1).astype(np.float32)
        probabilities[rows] = wanted
        return dataclasses.replace(self, probabilities=probabilities, given=given)

    def save(self, path: Path) -> None:
        """Writes an `.npz` file."""
        arrays = {name: value for name, value in vars(self).items() if name != "embedding"}
        np.savez(path, **arrays, **vars(self.embedding))

    @classmethod
    def load(cls, path: Path) -> "Posterior":
        with np.load(path) as stored:
            arrays = dict(stored)
        return cls(Embedding(arrays.pop("mean"), arrays.pop("basis")), **arrays)
