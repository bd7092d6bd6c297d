"""Chooses the thresholds that keep `--max_error` and `--min_recall` with 95% confidence.

The method is Learn then Test (Angelopoulos, Bates, Candès, Jordan and Lei, arXiv 2110.01052). The candidate rules lie
on one path, from reviewing everything to reviewing nothing, which is laid without the spot check's labels. Each gets
an exact binomial test of every promise, and the tests are taken in a fixed sequence until one fails.
"""

import bisect
import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import bdtr

from da_keras.classifier.review import Review
from da_keras.data.classes import Classes
from da_keras.data.names import nearest
from da_keras.errors import UserError
from da_keras.evaluation.intervals import Sample

RISK = 0.05
EVERYTHING = Review(min_confidence=2.0)
_STEPS = 200
# A test of a few answers fails even if none is wrong, and one of all fails if the model has any doubtful ones. So the
# sequence starts where this share is answered.
_START = 0.55
# The spot check is planned to hold this many wrong answers at the promised rate: 100 labels for 10%.
_PLANNED_ERRORS = 10


@dataclasses.dataclass(frozen=True)
class Promise:
    """As shares of 1: the most of the answers that may be wrong, and by column the least that must not be missed."""

    max_error: float | None = None
    min_recall: Mapping[int, float] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, max_error: float | None, min_recall: Mapping[str, float] | None, classes: Classes) -> "Promise":
        """From the flags' percentages, and the names of classes as the user wrote them."""
        outputs, recalls = Classes(tuple(dict.fromkeys((*classes.names, classes.other)))), dict[int, float]()
        for name, percent in (min_recall or {}).items():
            if (meant := outputs.match(name)) is None:
                raise UserError(
                    f"--min_recall: {name!r} is not a class. The nearest is {nearest(name, outputs.names)!r}."
                )
            recalls[outputs.index[meant]] = max(percent / 100, recalls.get(outputs.index[meant], 0))
        promise = cls(None if max_error is None else max_error / 100, recalls)
        if not all(0 < share < 1 for share in (promise.max_error, *recalls.values()) if share is not None):
            raise UserError(
                "--max_error and --min_recall take a percentage above 0 and below 100: no sample proves more."
            )
        return promise

    def __bool__(self) -> bool:
        return self.max_error is not None or bool(self.min_recall)


@dataclasses.dataclass(frozen=True)
class Guarantee:
    """Attributes:
    review: the rule. Unless `proven`, it sets everything aside.
    answered: the share of the target's images that it does not set aside.
    labels: how many the tests had.
    size: the rows that the spot check should hold.
    more_labels: how many of those are still to be labelled.
    more_scenes: how many the target lacks for that. If both are 0 and nothing is proven, the model must improve.
    """

    promise: Promise
    review: Review
    proven: bool
    answered: float
    labels: int
    size: int
    more_labels: int
    more_scenes: int = 0

    def to_json(self) -> dict[str, Any]:
        recall = {str(column): share for column, share in self.promise.min_recall.items()}
        promise = {"max_error": self.promise.max_error, "min_recall": recall}
        return {**vars(self), "promise": promise, "review": self.review.to_json()}


def _threshold(scores: np.ndarray, count: int) -> float:
    """Between the first `count` of the sorted scores and the others, so that rounding seldom moves an image across."""
    return 0.0 if count <= 0 else 2.0 if count >= len(scores) else float(scores[count - 1 : count + 1].mean())


def _path(promise: Promise, probabilities: np.ndarray) -> list[Review]:
    """Nested rules, the most careful first. In each, every promise sets aside the same number of the rows."""
    answers, confidence = probabilities.argmax(axis=1), np.sort(probabilities.max(axis=1))
    scores = {column: np.sort(probabilities[answers != column, column]) for column in promise.min_recall}
    return [
        Review(
            0.0 if promise.max_error is None else _threshold(confidence, count),
            {column: _threshold(own, len(own) - count) for column, own in scores.items()},
        )
        for count in np.unique(np.linspace(0, len(probabilities), _STEPS + 1).round().astype(int))[::-1]
    ]


def _counts(promise: Promise, answered: np.ndarray, answers: np.ndarray, labels: np.ndarray) -> list[tuple[Any, ...]]:
    """For each promise its failures and trials under each rule, and its rate. A skipped row fails if it can."""
    counts = []
    if promise.max_error is not None:
        counts.append(((answered & (answers != labels)).sum(axis=1), answered.sum(axis=1), promise.max_error))
    for column, share in promise.min_recall.items():
        missed = (answered & (answers != column) & ((labels == column) | (labels < 0))).sum(axis=1)
        found = ((labels == column) & (~answered | (answers == column))).sum(axis=1)
        counts.append((missed, missed + found, 1 - share))
    return counts


def _starts(promise: Promise, path: list[Review], probabilities: np.ndarray, rows: int) -> list[int]:
    """The rules at which a sequence begins. A large sample can spare some risk for more careful ones."""
    if promise.max_error is None:
        return [0]
    least = least_trials(promise.max_error) / max(rows, 1)
    wanted = [max(_START, min(1.15 * least, 1))]
    while wanted[-1] / 2 > 2.5 * least:
        wanted.append(wanted[-1] / 2)
    return sorted({bisect.bisect_left(path, share, key=lambda rule: np.mean(~rule(probabilities))) for share in wanted})


def _last_accepted(p_values: np.ndarray, starts: list[int]) -> int | None:
    """Fixed sequences that share the risk. One that reaches the next start hands its part on (Wiens, 2003)."""
    level, last = 0.0, None
    for step, p_value in enumerate(p_values):
        level += RISK / len(starts) * (step in starts)
        level, last = (level, step) if level and p_value <= level else (0.0, last)
    return last


def least_trials(rate: float) -> int:
    """The fewest trials, none of which fails, that prove a rate of failure to be under `rate`."""
    return math.ceil(math.log(RISK) / math.log1p(-rate))


def planned_size(promise: Promise, probabilities: np.ndarray, sample: Sample | None = None) -> int:
    """The labels with which a good model can prove the promise. The rarer a watched class, the more."""
    sizes = [0 if promise.max_error is None else _PLANNED_ERRORS / promise.max_error]
    for column, share in promise.min_recall.items():
        # The model's class prior counts as fifty labels, beside half an image of the class.
        seen, count = 50 * float(probabilities[:, column].mean()) + 0.5, 50.5
        if sample is not None and sample.labelled:
            seen += sample.labelled * np.average(
                (sample.labels == column)[~sample.skipped], weights=sample.weights[~sample.skipped]
            )
            count += sample.labelled
        needed = least_trials(1 - share)
        sizes.append((needed + math.sqrt(needed)) * count / seen)
    return math.ceil(round(max(sizes), 6))


def certify(promise: Promise, probabilities: np.ndarray, scenes: np.ndarray, sample: Sample) -> Guarantee:
    """The rule that answers most, of those that the spot check proves to keep the whole promise.

    Args:
        probabilities: for each row of the target, from the classifier that is shipped. Nothing in it may have been
            fitted to the sample's labels, not even the temperature.
        scenes: each row's scene.
    """
    probabilities = np.asarray(probabilities, np.float32)
    if max(promise.min_recall, default=0) >= probabilities.shape[1]:
        raise UserError("--min_recall: this model never answers unknown.")
    typical = probabilities[np.unique(scenes, return_index=True)[1]]
    path = _path(promise, typical)
    # Weights would make the tests approximate. A stratum's extra rows are no loss: misses lie among the low scores.
    drawn, labels = probabilities[sample.rows[sample.uniform]], sample.labels[sample.uniform]
    answered = np.array([~rule(drawn) for rule in path])
    counts = _counts(promise, answered, drawn.argmax(axis=1), labels)
    p_values = np.max([np.where(trials, bdtr(failures, trials, rate), 1) for failures, trials, rate in counts], axis=0)
    starts = _starts(promise, path, typical, len(labels))
    last = _last_accepted(p_values, starts)
    review = EVERYTHING if last is None else path[last]
    size = len(labels)
    if last is None:
        size = planned_size(promise, probabilities, sample)
        # Every further look spends the risk again, so there are few: only while the sample itself keeps the promise.
        is_hopeful = all(failures[starts[0]] < rate * trials[starts[0]] for failures, trials, rate in counts)
        while is_hopeful and size <= len(labels):
            size *= 2
        size = max(size, len(labels))
    share = float(np.mean(~review(probabilities)))
    return Guarantee(promise, review, last is not None, share, int(np.sum(labels >= 0)), size, size - len(labels))
