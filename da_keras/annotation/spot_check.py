"""The spot check: a random sample of the scenes that the target has today.

Each image has a seeded hash for a priority, which orders the scenes at random. Any start of that order is a random
sample, and stays one when images come and go, with the labels of those that remain.
"""

import dataclasses
import hashlib
from collections.abc import Sequence

import numpy as np

from da_keras.annotation.log import MEASURE, TEACH, Annotation, Log
from da_keras.data.classes import Classes
from da_keras.data.entry import Entry
from da_keras.data.problem import NO_CLASS, NO_LABEL
from da_keras.data.unknown import unknown_column
from da_keras.evaluation.intervals import Sample

EARLIER_RELEASE = "an earlier release"
_SIZE = 50
# Teaching takes the hard scenes. These many are kept from it, so that a larger check later is no easier than the rest.
_RESERVE = 300
_PER_STRATUM = 30
# A start of the order scores 1 for each answer, and this for each gap. Labels that someone picked lie scattered, and
# do not reach the least score.
_GAP, _LEAST_SCORE = -2, 5


@dataclasses.dataclass(frozen=True)
class SpotCheck:
    """What is asked for, and what can be measured by now.

    Attributes:
        rows: of the target, one of a scene, in the order in which to ask for them.
        open: those of them without an answer.
        sample: a scene that was drawn and then taught is in it as a skipped row.
        reserved: rows that must not be asked for to teach.
        available: the most rows that it could hold.
    """

    rows: np.ndarray
    open: np.ndarray
    sample: Sample
    reserved: np.ndarray
    available: int


class _Scenes:
    """For each scene the row that stands for it, its priority, and what the log has of it."""

    def __init__(
        self, log: Log, images: Sequence[Entry], scenes: np.ndarray, seed: int, learnt: np.ndarray | None = None
    ) -> None:
        _, self.of_row, sizes = np.unique(scenes, return_inverse=True, return_counts=True)
        joined = b"".join(hashlib.sha256(f"{seed} {image.digest}".encode()).digest()[:8] for image in images)
        hashes, starts = (np.frombuffer(joined, "<u8") >> 11) / 2**53, np.cumsum(sizes) - sizes
        # The least of n uniform numbers, made uniform again: a long burst is no likelier than a single image.
        self.priorities = -np.expm1(sizes * np.log1p(-hashes[np.lexsort((hashes, self.of_row))[starts]]))
        self.taught, self.questioned = np.zeros((2, len(sizes)), bool)
        self.taught[self.of_row[[] if learnt is None else learnt]] = True
        asked_at, answered_at, labelled = np.zeros((3, len(images)), int)
        self.row_of = {image.digest: row for row, image in enumerate(images)}
        for line, entry in enumerate(log.entries, 1):
            if (row := self.row_of.get(entry.digest)) is None:
                continue
            if entry.kind == "rank":
                self.priorities[self.of_row[row]] = entry.priority
            elif entry.role == TEACH:
                (self.taught if entry.kind == "label" else self.questioned)[self.of_row[row]] = True
            elif entry.role == MEASURE:
                asked_at[row] = asked_at[row] or line
                if entry.kind != "ask":
                    answered_at[row], labelled[row] = line * (entry.kind != "withdraw"), entry.kind == "label"
        self.rows = np.lexsort((hashes, asked_at == 0, answered_at == 0, -labelled, self.of_row))[starts]
        self._asked_at, self._answered_at = asked_at[self.rows], answered_at[self.rows] * ~self.taught
        self.drawn, self.answered = self._asked_at > 0, self._answered_at > 0

    def first(self, order: np.ndarray, count: int | None = None) -> np.ndarray:
        return order[~self.taught[order]][:count]

    def answered_start(self, order: np.ndarray, least: int) -> np.ndarray:
        """The start of an order that counts as the sample, or none of it.

        Its end must not depend on the labels. So it stops short of scenes that came too late to be answered, but
        never of one that somebody passed over, which may have been hard.
        """
        gaps = ~self.answered[order] & ~self.taught[order]
        later_answers = np.maximum.accumulate(self._answered_at[order][::-1])[::-1]
        passed = self.drawn[order] & (self._asked_at[order] < later_answers)
        start = order[: np.cumsum([0, *(self.answered[order] + _GAP * (gaps & ~passed))]).argmax()]
        return start if self.answered[start].sum() + _GAP * gaps[: len(start)].sum() >= least else start[:0]


def _strata(probabilities: np.ndarray, watched: Sequence[int]) -> np.ndarray:
    """From 1 up, the scenes that score highest for each watched class: twice as many as it seems to have. Else 0."""
    strata = np.zeros(len(probabilities), int)
    for number, column in enumerate(watched, 1):
        scores = probabilities[:, column]
        top = np.argsort(-scores, kind="stable")[: max(round(2 * float(scores.sum())), _PER_STRATUM)]
        strata[top[strata[top] == 0]] = number
    return strata


def _rank_earlier_draw(log: Log, images: Sequence[Entry], found: _Scenes) -> None:
    """An earlier release drew in another way. Its scenes trade priorities with those that would come first."""
    earlier = (e.digest for e in log.entries if (e.kind, e.role, e.origin) == ("ask", MEASURE, EARLIER_RELEASE))
    drawn = list(dict.fromkeys(int(found.of_row[found.row_of[digest]]) for digest in earlier if digest in found.row_of))
    if drawn and not any(entry.kind == "rank" for entry in log.entries):
        drawn.sort(key=lambda scene: not found.answered[scene])
        first = np.argsort(found.priorities, kind="stable")[: len(drawn)].tolist()
        traded = drawn + [scene for scene in first if scene not in drawn]
        found.priorities[traded] = np.append(found.priorities[first], found.priorities[np.setdiff1d(drawn, first)])
        log.append(
            Annotation("rank", images[found.rows[s]].digest, priority=float(found.priorities[s])) for s in traded
        )


def draw(
    log: Log,
    images: Sequence[Entry],
    scenes: np.ndarray,
    classes: Classes,
    seed: int,
    size: int = 0,
    learnt: np.ndarray | None = None,
    probabilities: np.ndarray | None = None,
    watched: Sequence[int] = (),
) -> SpotCheck:
    """Notes its rows in the log as asked for. From then on their labels cannot teach.

    Args:
        images, scenes: one for each row of the target.
        size: the rows that a guarantee needs. It has fifty in any case, or a third of a small target.
        learnt: rows whose labels the model has from elsewhere: the source, or an earlier run.
        probabilities, watched: the model's, and the columns of classes that get a stratum of their own.
    """
    found = _Scenes(log, images, scenes, seed, learnt)
    _rank_earlier_draw(log, images, found)
    order, third = np.argsort(found.priorities, kind="stable"), len(found.rows) // 3
    order, usual = order[~found.taught[order] | found.drawn[order]], min(_SIZE, third)
    available = min(len(found.first(order)), len(found.rows) - usual)
    size = min(max(size, usual), available)
    reserved = found.first(order, max(size, min(third, _RESERVE)))
    # An open question that teaches stays one, unless a guarantee needs its scene or the check would be half empty.
    free = order[found.drawn[order] | ~found.questioned[order]]
    order = free if size <= usual <= 2 * len(free) else order

    sampled = uniform = found.answered_start(order, min(_LEAST_SCORE, size))
    asked = found.first(order, max(size, len(found.first(uniform))))
    places, strata = np.linspace(0, 1, len(asked)), np.zeros(len(found.rows), int)
    if watched and probabilities is not None:
        strata[order] = _strata(probabilities[found.rows[order]], watched)
    for number in range(1, strata.max(initial=0) + 1):
        own = order[strata[order] == number]
        more = found.first(own, _PER_STRATUM)
        more = more[~np.isin(more, asked)][: max(available - len(asked), 0)]
        # Spread among the others, or their place would give the model's answer away.
        asked, places = np.append(asked, more), np.append(places, np.linspace(0, 1, len(more) + 2)[1:-1])
        if len(uniform):
            sampled = np.append(sampled, found.answered_start(own[~np.isin(own, uniform)], 1))
    asked = asked[np.argsort(places, kind="stable")]
    log.ask([images[row] for row in found.rows[asked]], MEASURE, "the spot check")

    labels = log.indices(MEASURE, [images[row] for row in found.rows[sampled]], classes)
    labels[labels == NO_CLASS], labels[~found.answered[sampled]] = unknown_column(classes.names), NO_LABEL
    weights = np.ones(len(sampled))
    if len(sampled) > len(uniform):
        weights = np.bincount(strata[order])[strata[sampled]] / np.bincount(strata[sampled])[strata[sampled]]
    sample = Sample(found.rows[sampled], labels, weights, np.arange(len(sampled)) < len(uniform))
    reserved = np.flatnonzero(np.isin(found.of_row, np.append(reserved, asked)) | found.drawn[found.of_row])
    return SpotCheck(found.rows[asked], found.rows[asked[~found.answered[asked]]], sample, reserved, available)
