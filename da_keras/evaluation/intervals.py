"""95% intervals that count scenes, weigh strata, and allow for rows that nobody would label. All are shares of 1.

The images of a scene are taken to be right or wrong together, so a burst is one observation however long it is.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtri

_TAIL = 0.025
# With more skipped rows than this, too little is known of the accuracy to set the confidence by it.
_MOST_SKIPPED = 0.1


class Estimate(NamedTuple):
    """`value` is NaN where nothing was observed."""

    value: float
    low: float
    high: float


def _by_scene(values: np.ndarray, scenes: np.ndarray | None, weights: np.ndarray | None) -> np.ndarray:
    weighted = np.asarray(values, float) * (1 if weights is None else weights)
    return weighted if scenes is None else np.bincount(np.unique(scenes, return_inverse=True)[1], weighted)


def _lower_bound(hits: np.ndarray, misses: np.ndarray, heaviest: float) -> float:
    """Of hits / (hits + misses), from their weights in each scene.

    Both sums are taken as gamma variables with their own mean and variance, and the misses get one more scene of the
    greatest weight, as Fay and Feuer (1997) do for a weighted rate. With equal weights this is Clopper and Pearson's.
    """
    if not hits.any():
        return 0.0
    sizes = hits + misses
    heaviest = max(heaviest, sizes.max())
    sums = np.array([hits.sum(), misses.sum() + heaviest])
    scales = np.array([hits @ sizes, misses @ sizes + heaviest**2]) / sums
    share = betaincinv(*(sums / scales), _TAIL)
    return float(share * scales[0] / (share * scales[0] + (1 - share) * scales[1]))


def ratio(
    numerator: np.ndarray,
    denominator: np.ndarray,
    scenes: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> Estimate:
    """The share of the rows in `denominator` that are in `numerator` too. Both are Boolean, with one value a row."""
    among = np.asarray(denominator, bool)
    hits = among & np.asarray(numerator, bool)
    if not among.any():
        return Estimate(np.nan, 0.0, 1.0)
    heaviest = 1.0 if weights is None else float(weights.max())
    yes, no = _by_scene(hits, scenes, weights), _by_scene(among & ~hits, scenes, weights)
    value = float(yes.sum() / (yes.sum() + no.sum()))
    return Estimate(value, min(value, _lower_bound(yes, no, heaviest)), max(value, 1 - _lower_bound(no, yes, heaviest)))


def difference(
    first: np.ndarray, second: np.ndarray, scenes: np.ndarray | None = None, weights: np.ndarray | None = None
) -> Estimate:
    """How much more often `first` is true than `second`, on the same rows (Agresti and Min, 2005).

    Half a scene of the greatest weight is added to each cell of the 2 x 2 table.
    """
    if not len(first):
        return Estimate(np.nan, -1.0, 1.0)
    gains = _by_scene(np.asarray(first, float) - np.asarray(second, float), scenes, weights)
    sizes = _by_scene(np.ones(len(first)), scenes, weights)
    total = sizes.sum() + 2 * sizes.max()
    centre = gains.sum() / total
    variance = np.square(gains - centre * sizes).sum() + sizes.max() ** 2 * (1 + 2 * centre**2)
    margin, value = -ndtri(_TAIL) * np.sqrt(variance) / total, float(gains.sum() / sizes.sum())
    return Estimate(value, min(value, max(float(centre - margin), -1)), max(value, min(float(centre + margin), 1)))


@dataclasses.dataclass(frozen=True)
class Sample:
    """Rows that stand for a target. The methods take an answer for every row of the target.

    Attributes:
        rows: of the target.
        labels: the true columns, or -1 where the row has no label. People skip the images that are hard, so each
            bound takes such rows at their worst for it. `unknown` has its column even if the classifier lacks it.
        weights: how many of the target's scenes each row stands for.
        uniform: whether the row is in the part that was drawn without strata.
        scenes: each row's, if several rows may share one.
    """

    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    uniform: np.ndarray
    scenes: np.ndarray | None = None

    @classmethod
    def simple(cls, rows: np.ndarray, labels: np.ndarray, scenes: np.ndarray | None = None) -> "Sample":
        return cls(np.asarray(rows, int), np.asarray(labels, int), np.ones(len(rows)), np.ones(len(rows), bool), scenes)

    @property
    def skipped(self) -> np.ndarray:
        return self.labels < 0

    @property
    def labelled(self) -> int:
        return int(np.sum(~self.skipped))

    def _ratio(self, hits: np.ndarray, misses: np.ndarray, may_hit: np.ndarray, may_miss: np.ndarray) -> Estimate:
        def of(yes: np.ndarray, no: np.ndarray) -> Estimate:
            return ratio(yes, yes | no, self.scenes, self.weights)

        hits, misses = hits & ~self.skipped, misses & ~self.skipped
        low, high = of(hits, misses | may_miss & self.skipped).low, of(hits | may_hit & self.skipped, misses).high
        return Estimate(of(hits, misses).value, low, high)

    def accuracy(self, answers: np.ndarray, among: np.ndarray | None = None) -> Estimate:
        """Of the columns in `answers`, on all of the target or on the part where `among` is true."""
        right = answers[self.rows] == self.labels
        inside = np.ones(len(right), bool) if among is None else among[self.rows]
        return self._ratio(inside & right, inside & ~right, inside, inside)

    def precision(self, answers: np.ndarray, column: int) -> Estimate:
        return self.accuracy(answers, answers == column)

    def recall(self, answers: np.ndarray, column: int) -> Estimate:
        found, wanted = answers[self.rows] == column, self.labels == column
        return self._ratio(wanted & found, wanted & ~found, found, ~found)

    def gain(self, answers: np.ndarray, baseline: np.ndarray) -> Estimate:
        """In accuracy. A skipped row matters only where the two differ."""
        new, old = answers[self.rows] == self.labels, baseline[self.rows] == self.labels
        either, known = self.skipped & (answers != baseline)[self.rows], ~self.skipped
        return Estimate(
            difference(new[known], old[known], weights=self.weights[known]).value,
            difference(new, old | either, self.scenes, self.weights).low,
            difference(new | either, old, self.scenes, self.weights).high,
        )

    def measured(self, answers: np.ndarray) -> tuple[float, float] | None:
        """How many are right, and of how many, to set the confidence by. `None` if too many rows were skipped."""
        if not self.labelled or np.average(self.skipped, weights=self.weights) > _MOST_SKIPPED:
            return None
        weights = self.weights[~self.skipped]
        count = float(weights.sum() ** 2 / np.square(weights).sum())
        return self.accuracy(answers).value * count, count
