"""How accurate the answers on the target are likely to be, and how firmly that is known.

A model's softmax cannot see that a whole target is misread, and adapting makes it sure of its mistakes. So its answers
are put to simpler witnesses that cannot learn single images by heart.
"""

import dataclasses
from typing import Any

import numpy as np
import scipy.stats

from da_keras.selection import names
from da_keras.selection.comparison import Comparison
from da_keras.selection.observations import Observations

_MOST = 0.995
_COVERAGE = 0.9
# The chance that most answers are wrong, from which there is an alarm.
_ALARM = 0.1
# The correlations at which the classes are lost in the target, and at which they are plain.
_FAINT_TO_PLAIN = (0.1, 0.2)
# Images that stand in for a source are part of the target, and so correlate with it anyway.
_WITH_STAND_INS = (0.28, 0.38)
_SMALL_TO_LARGE_SHIFT = (2.0, 3.0)
# How many checked images an estimate without labels is worth, at those two.
_LEAST_WEIGHT, _MOST_WEIGHT = 3.0, 16.0
_COLLAPSE, _FEW_IMAGES = 0.6, 10
_ENOUGH_TO_AGREE = 100
# Beliefs are averages over neighbours and over several starts, which makes them a little too modest.
_SHARPNESS = 1.2


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A beta distribution over the accuracy.

    Attributes:
        accuracy: its mean, from 0 to 1.
        weight: the number of checked images that it is worth.
        basis: what it rests on, to follow "It rests on".
        signs: of trouble. They are alarms unless the accuracy is very likely above a half.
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
            "alarms": list(signs) if scipy.stats.beta.cdf(0.5, *self._shape()) > _ALARM else [],
        }


def inherited(accuracy: float) -> Estimate:
    return Estimate(min(accuracy, _MOST), _MOST_WEIGHT, "the expected accuracy of the model that taught this one")


def _plainness(both: Comparison, labels: np.ndarray, stand_in: bool) -> float:
    """From 0 to 1, how clearly the target shows the classes that it was given."""
    plain = np.interp(both.correlation(labels), _WITH_STAND_INS if stand_in else _FAINT_TO_PLAIN, (0, 1))
    if stand_in or (np.bincount(labels).max() <= _COLLAPSE * len(labels) and len(labels) >= _FEW_IMAGES):
        return float(plain)
    # One class, or a few images, hold no differences to correlate. Then the target must lie near to those classes.
    return float(max(plain, np.interp(both.shift(labels), _SMALL_TO_LARGE_SHIFT, (1, 0))))


def estimate(seen: Observations, beliefs: np.ndarray, agreed: bool = False) -> Estimate:
    """For the labels that `seen.logits` give, without looking at any true one.

    Where the classes are plain it is the larger of two estimates, since each is too modest in some cases: what the
    study's beliefs give to the labels, and how often the nearest class mean agrees and is likely to be right itself.
    Where they are faint the beliefs mean nothing, and the agreement is all that is left. They also count as plain if
    self-training's starts `agreed`, since a source of a few images hardly correlates with any target.
    """
    labels, both = seen.logits.argmax(axis=1), Comparison.of(seen)
    sharp = beliefs**_SHARPNESS
    belief = float(np.mean(sharp[np.arange(len(labels)), labels] / sharp.sum(axis=1)))
    agreement = float(np.mean(both.nearest_class(both.target) == labels))
    if seen.stand_in and seen.names is not None:
        # The names gave these labels, so their agreement can lower the estimate, and never raise it.
        agreement = min(belief, float(np.mean(names.logits(seen.target, seen.names).argmax(axis=1) == labels)))
    settled = agreed and not seen.stand_in and len(labels) >= _ENOUGH_TO_AGREE
    plain = 1.0 if settled else _plainness(both, labels, seen.stand_in)
    confirmed = agreement * float(np.mean(both.nearest_class(both.source) == both.labels))
    signs = []
    if (share := np.bincount(labels).max() / len(labels)) > _COLLAPSE and len(labels) >= _FEW_IMAGES:
        signs.append(f"{share:.0%} of the images get the same answer.")
    if plain < 0.5:
        signs.append("What tells the classes apart can hardly be seen in the new images.")
    if agreement < 0.6:
        signs.append(f"A second, simpler model disagrees with {1 - agreement:.0%} of the answers.")
    return Estimate(
        min(plain * max(belief, confirmed) + (1 - plain) * agreement, _MOST),
        _LEAST_WEIGHT + plain * (_MOST_WEIGHT - _LEAST_WEIGHT),
        "how far simpler models give the same answers, not on any label of the new images",
        tuple(signs),
    )
