"""Features drawn from the kind of world that the model describes."""

import dataclasses

import numpy as np

from da_keras.adaptation import Observations

WIDTH = 96


@dataclasses.dataclass
class World:
    """Classes lie `gap` apart, in noise of unit variance. The last `foreign` ones are never in the source."""

    classes: int = 4
    gap: float = 9.0
    foreign: int = 0
    seed: int = 0

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)
        self.means = self.rng.normal(0, self.gap / (2 * WIDTH) ** 0.5, (self.classes + self.foreign, WIDTH))
        self.common = self.rng.normal(0, 1, WIDTH)

    def draw(self, counts, offset=0):
        counts = np.full(self.classes, counts) if np.isscalar(counts) else counts
        labels = np.repeat(np.arange(len(counts)), counts)
        noise = self.rng.normal(0, 1, (len(labels), WIDTH))
        return (self.common + self.means[labels] + offset + noise).astype(np.float32), labels

    def offset(self, toward=0, size=1.5):
        """One that makes every image look like the class `toward`."""
        return size * (self.means[toward] - self.means[: self.classes].mean(axis=0)) + self.rng.normal(0, 1, WIDTH)

    def observe(self, source=40, target=40, offset=0, **changes):
        (x, y), (target, truth) = self.draw(source), self.draw(target, offset)
        return observations(x, y, target, self.classes, **changes), truth


def observations(source, labels, target, classes, **changes):
    domains = np.zeros(len(source), int), np.zeros(len(target), int)
    seen = Observations(source, labels, target, (target.shape[1],), classes, *domains, np.arange(len(target)))
    return dataclasses.replace(seen, **changes)


def accuracy(posterior, truth):
    return np.mean(posterior.probabilities.argmax(axis=1) == np.minimum(truth, posterior.classes))
