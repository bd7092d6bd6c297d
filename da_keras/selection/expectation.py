"""How accurate the answers on the target are likely to be, and how firmly that is known.

A model's softmax cannot see that a whole target is misread, and adapting makes it sure of its mistakes. So its answers
are put to simpler witnesses that cannot learn single images by heart.
"""

import dataclasses
from typing import Any

import numpy as np
import scipy.stats

from da_keras.selection.comparison import Comparison
from da_keras.selection.observations import Observations

_MOST = 0.995
_COVERAGE = 0.9
# The correlations at which the classes are lost in the target, and at which they are plain.
_FAINT, _PLAIN = 0.1, 0.2
# How many checked images an estimate without labels is worth, at those two.
_LEAST_WEIGHT, _MOST_WEIGHT = 3.0, 16.0
_COLLAPSE = 0.6


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A beta distribution over the accuracy.

    Attributes:
        accuracy: its mean, from 0 to 1.
        weight: the number of checked images that it is worth.
        basis: what it rests on, to follow "It rests on".
        signs: of trouble. They are alarms unless the accuracy is surely above a half.
    """

    accuracy: float
    weight: float
    basis: str
    signs: tuple[str, ...] = ()

    def _with(self, accuracy: float, weight: float, basis: str) -> "Estimate":
        mean = (self.accuracy * self.weight + accuracy * weight) / (self.weight + weight)
        return Estimate(mean, self.weight + weight, basis, self.signs)

    def with_labels(self, accuracy: float, count: int) -> "Estimate":
        """Labels that taught were not drawn at random, and the estimate was made for the answers that they changed."""
        before = dataclasses.replace(self, weight=min(self.weight, _LEAST_WEIGHT))
        basis = f"how well each of your {count} labels is predicted from the others"
        return dataclasses.replace(before._with(accuracy, count, basis), weight=self.weight + count / 3)

    def with_check(self, right: int, count: int) -> "Estimate":
        """An estimate that the check contradicts loses its say."""
        surprise = scipy.stats.betabinom(count, *self._shape())
        contradicted = min(surprise.cdf(right), surprise.sf(right - 1)) < (1 - _COVERAGE) / 2
        before = dataclasses.replace(self, weight=1.0) if contradicted else self
        basis = f"a random check, in which {right} of {count} answers were right"
        return before._with(right / count, count, basis if contradicted else f"{basis}, and on {self.basis}")

    def _shape(self) -> tuple[float, float]:
        return self.accuracy * self.weight + 0.5, (1 - self.accuracy) * self.weight + 0.5

    def record(self) -> dict[str, Any]:
        low, high = scipy.stats.beta.interval(_COVERAGE, *self._shape())
        signs = self.signs or ("The evidence leaves open that more than half of the answers are wrong.",)
        return {
            "expected_accuracy": 100 * self.accuracy,
            "expected_range": [100 * min(float(low), self.accuracy), 100 * max(float(high), self.accuracy)],
            "basis": f"It rests on {self.basis}.",
            "alarms": list(signs) if low < 0.5 else [],
        }


def inherited(accuracy: float) -> Estimate:
    return Estimate(min(accuracy, _MOST), _MOST_WEIGHT, "the expected accuracy of the model that taught this one")


def estimate(seen: Observations, beliefs: np.ndarray) -> Estimate:
    """For the labels that `seen.logits` give, without looking at any true one."""
    labels = seen.logits.argmax(axis=1)
    both = Comparison.of(seen)
    plain = float(np.interp(both.correlation(labels), (_FAINT, _PLAIN), (0, 1)))
    belief = float(np.take_along_axis(beliefs, labels[:, None], axis=1).mean())
    agreement = float(np.mean(both.cosines().argmax(axis=1) == labels))
    accuracy = min(plain * belief + (1 - plain) * agreement, _MOST)
    signs = []
    if (share := np.bincount(labels).max() / len(labels)) > _COLLAPSE:
        signs.append(f"{share:.0%} of the images get the same answer.")
    if plain < 0.5:
        signs.append("What tells the classes apart in the labelled images can hardly be seen in the new ones.")
    if agreement < 0.6:
        signs.append(f"A second, simpler model disagrees with {1 - agreement:.0%} of the answers.")
    weight = _LEAST_WEIGHT + plain * (_MOST_WEIGHT - _LEAST_WEIGHT)
    return Estimate(accuracy, weight, "how often simpler models give the same answers, not on any label", tuple(signs))
