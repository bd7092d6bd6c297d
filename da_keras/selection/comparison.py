"""Each domain seen from its own middle, where the two can be compared whatever the offset between them."""

import dataclasses
import functools

import numpy as np
from sklearn.utils.extmath import randomized_svd

from da_keras.data.sampling import sample
from da_keras.selection.geometry import class_means, unit
from da_keras.selection.observations import Observations

_ROWS_FOR_AXES = 2000
_DIMENSIONS = 128
_WHITENING = 0.4
_LEAST_SPREAD = 0.05
_BLOCK = 4096


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Both domains on their common principal axes, partly whitened.

    Attributes:
        source: from the middle of its classes.
        target: each camera from its own mean.
        offset: the target's mean, seen from the source's middle.
    """

    source: np.ndarray
    labels: np.ndarray
    target: np.ndarray
    offset: np.ndarray

    @classmethod
    def of(cls, seen: Observations) -> "Comparison":
        samples = [x[sample(len(x), _ROWS_FOR_AXES, seen.seed)] for x in (seen.source, seen.target)]
        both = np.concatenate([x - x.mean(axis=0) for x in samples])
        _, spreads, rows = randomized_svd(both, min(_DIMENSIONS, *both.shape), n_iter=2, random_state=0)
        axes = rows.T * np.maximum(spreads / (spreads[0] or 1), _LEAST_SPREAD) ** -_WHITENING
        source, target = (
            np.concatenate([x[i : i + _BLOCK] @ axes for i in range(0, len(x), _BLOCK)])
            for x in (seen.source, seen.target)
        )
        middle, cameras = class_means(source, seen.labels).mean(axis=0), np.unique(seen.cameras, return_inverse=True)[1]
        centred = target - class_means(target, cameras)[cameras]
        return cls(source - middle, seen.labels, centred, target.mean(axis=0) - middle)

    @functools.cached_property
    def means(self) -> np.ndarray:
        return class_means(self.source, self.labels)

    def nearest_class(self, points: np.ndarray) -> np.ndarray:
        return (points @ unit(self.means).T).argmax(axis=1)

    def correlation(self, labels: np.ndarray) -> float:
        """Between how the target's images vary and how the source's means of their labels do."""
        means = self.means[labels]
        return float(unit(self.target.ravel()) @ unit((means - means.mean(axis=0)).ravel()))

    def shift(self, labels: np.ndarray) -> float:
        """How far the target lies from a source with these labels, as a multiple of the classes' own spread."""
        by_chance = np.square(self.source - self.means[self.labels]).sum(axis=1).mean() / len(labels)
        distance = max(np.square(self.offset - self.means[labels].mean(axis=0)).sum() - by_chance, 0)
        return float(np.sqrt(distance / (np.square(self.means).sum(axis=1).mean() + 1e-12)))
