"""The spot check: a random sample of the scenes that the target has today.

Each image has a seeded hash for a priority, which orders the scenes at random. Any start of that order is a random
sample, and stays one when images come and go, with the labels of those that remain.
"""

import dataclasses
import hashlib
from collections.abc import Sequence

import numpy as np

from da_keras.annotation.log import MEASURE, Annotation, Log
from da_keras.data.classes import Classes
from da_keras.data.entry import Entry
from da_keras.data.problem import NO_CLASS, NO_LABEL
from da_keras.data.unknown import unknown_column
from da_keras.evaluation.intervals import Sample

SIZE = 50
# Teaching takes the hard scenes. These many are kept from it, so that a larger check later is no easier than the rest.
_RESERVE = 300
_PER_STRATUM = 30
# The sample is the start of the order that scores best, with 1 for an answer and this for a gap. Labels that someone
# picked lie scattered, and do not reach the least score.
_GAP, _LEAST_SCORE = -2, 5
EARLIER_RELEASE = "an earlier release"


def _hashes(images: Sequence[Entry], seed: int) -> np.ndarray:
    joined = b"".join(hashlib.sha256(f"{seed} {image.digest}".encode()).digest()[:8] for image in images)
    return (np.frombuffer(joined, "<u8") >> 11) / 2**53


@dataclasses.dataclass(frozen=True)
class _Scenes:
    """For each scene the row that is asked for, its priority, and what the log has of it."""

    of_row: np.ndarray
    rows: np.ndarray
    priorities: np.ndarray
    taught: np.ndarray
    drawn: np.ndarray
    answered: np.ndarray

    @classmethod
    def of(cls, log: Log, images: Sequence[Entry], scenes: np.ndarray, seed: int) -> "_Scenes":
        _, of_row, sizes = np.unique(scenes, return_inverse=True, return_counts=True)
        row_of = {image.digest: row for row, image in enumerate(images)}
        taught, progress = np.zeros(len(sizes), bool), np.zeros(len(images), int)
        for digest in (log.asked.keys() | log.answers.keys()) & row_of.keys():
            taught[of_row[row_of[digest]]] |= log.has_taught(digest)
            asked, answer = log.asked.get(digest), log.answers.get(digest)
            answered = {"skip": 2, "label": 3}.get(answer.kind, 0) if answer and answer.role == MEASURE else 0
            progress[row_of[digest]] = answered or bool(asked and asked.role == MEASURE)
        hashes, starts = _hashes(images, seed), np.cumsum(sizes) - sizes
        rows = np.lexsort((hashes, -progress, of_row))[starts]
        # The least of n uniform numbers, made uniform again: a long burst is no likelier than a single image.
        priorities = -np.expm1(sizes * np.log1p(-hashes[np.lexsort((hashes, of_row))[starts]]))
        for entry in log.entries:
            if entry.kind == "rank" and entry.digest in row_of:
                priorities[of_row[row_of[entry.digest]]] = entry.priority
        return cls(of_row, rows, priorities, taught, progress[rows] > 0, (progress[rows] > 1) & ~taught)


def _answered_start(order: np.ndarray, scenes: _Scenes, least: int) -> np.ndarray:
    """It depends on which scenes have an answer, and not on what that is: a skip is one."""
    scores = np.cumsum(np.where(scenes.answered[order], 1, np.where(scenes.taught[order], 0, _GAP)))
    return order[: scores.argmax() + 1] if scores.max(initial=0) >= max(least, 1) else order[:0]


def _first(order: np.ndarray, scenes: _Scenes, count: int) -> np.ndarray:
    return order[~scenes.taught[order]][:count]


def _strata(probabilities: np.ndarray, watched: Sequence[int]) -> np.ndarray:
    """From 1 up, the scenes that score highest for each watched class: twice as many as it seems to have. Else 0."""
    strata = np.zeros(len(probabilities), int)
    for number, column in enumerate(watched, 1):
        scores = probabilities[:, column]
        top = np.argsort(-scores, kind="stable")[: max(round(2 * float(scores.sum())), _PER_STRATUM)]
        strata[top[strata[top] == 0]] = number
    return strata


@dataclasses.dataclass(frozen=True)
class SpotCheck:
    """Attributes:
    rows: the target rows that it holds, one of a scene, in the order in which to ask for them.
    open: those of them without an answer.
    sample: what can be measured by now. A scene that was drawn and then taught is in it as a skipped row.
    reserved: rows that must not be asked for to teach.
    available: the most rows that it could hold.
    """

    rows: np.ndarray
    open: np.ndarray
    sample: Sample
    reserved: np.ndarray
    available: int

    @classmethod
    def of(
        cls,
        log: Log,
        images: Sequence[Entry],
        scenes: np.ndarray,
        classes: Classes,
        seed: int,
        size: int = 0,
        barred: np.ndarray | None = None,
        probabilities: np.ndarray | None = None,
        watched: Sequence[int] = (),
    ) -> "SpotCheck":
        """Writes nothing; see `draw`.

        Args:
            images, scenes: one for each row of the target.
            size: the rows that a guarantee needs. It has fifty in any case, or a third of a small target.
            barred: rows whose labels the model has learnt elsewhere: in the source, or in an earlier run.
            probabilities, watched: the model's, and the columns of classes that get a stratum of their own.
        """
        found = _Scenes.of(log, images, scenes, seed)
        if barred is not None:
            found.taught[found.of_row[barred]] = True
            found.answered[found.taught] = False
        order = np.argsort(found.priorities, kind="stable")
        order = order[~found.taught[order] | found.drawn[order]]
        third = len(found.rows) // 3
        usual, available = min(SIZE, third), min(int(np.sum(~found.taught)), len(found.rows) - min(SIZE, third))
        size = min(max(size, usual), available)
        reserved = _first(order, found, max(size, min(third, _RESERVE)))
        # An open question that teaches stays one, unless a guarantee needs its scene or the check is half empty.
        teaching = [row for row, image in enumerate(images) if image.digest in log.asked]
        free = order[found.drawn[order] | ~np.isin(order, found.of_row[teaching])]
        order = free if size == usual <= 2 * len(free) else order
        uniform = _answered_start(order, found, min(_LEAST_SCORE, len(_first(order, found, size))))
        asked = _first(order, found, max(size, len(_first(uniform, found, len(uniform)))))
        sampled, places = uniform, np.arange(len(asked)) / max(len(asked), 1)
        strata = np.zeros(len(found.rows), int)
        if probabilities is not None:
            strata[order] = _strata(probabilities[found.rows[order]], watched)
        for number in range(1, strata.max(initial=0) + 1):
            own = order[strata[order] == number]
            more = _first(own, found, _PER_STRATUM)
            more = more[~np.isin(more, asked)][: available - len(asked)]
            # Spread among the others, or their place would give the model's answer away.
            asked, places = np.append(asked, more), np.append(places, (np.arange(len(more)) + 0.5) / max(len(more), 1))
            if len(uniform):
                sampled = np.append(sampled, _answered_start(own[~np.isin(own, uniform)], found, 1))
        rows = found.rows[asked := asked[np.argsort(places, kind="stable")]]
        labels = log.indices(MEASURE, [images[row] for row in found.rows[sampled]], classes)
        labels = np.where(labels == NO_CLASS, unknown_column(classes.names), labels)
        labels[~found.answered[sampled]] = NO_LABEL
        weights = np.ones(len(sampled))
        if len(sampled) > len(uniform):
            weights = np.bincount(strata[order])[strata[sampled]] / np.bincount(strata[sampled])[strata[sampled]]
        sample = Sample(found.rows[sampled], labels, weights, np.arange(len(sampled)) < len(uniform))
        kept = np.concatenate([reserved, asked, np.flatnonzero(found.drawn)])
        return cls(rows, rows[~found.answered[asked]], sample, np.flatnonzero(np.isin(found.of_row, kept)), available)


def _rank_earlier_draw(log: Log, images: Sequence[Entry], scenes: np.ndarray, seed: int) -> None:
    """An earlier release drew in another way. Its scenes trade priorities with those that would come first."""
    earlier = dict.fromkeys(
        entry.digest
        for entry in log.entries
        if entry.kind == "ask" and entry.origin == EARLIER_RELEASE and entry.role == MEASURE
    )
    if not earlier or any(entry.kind == "rank" for entry in log.entries):
        return
    found, row_of = _Scenes.of(log, images, scenes, seed), {image.digest: row for row, image in enumerate(images)}
    drawn = list(dict.fromkeys(int(found.of_row[row_of[digest]]) for digest in earlier if digest in row_of))
    drawn.sort(key=lambda scene: not found.answered[scene])
    first = np.argsort(found.priorities, kind="stable")[: len(drawn)].tolist()
    gaining, losing = [s for s in drawn if s not in first], [s for s in first if s not in drawn]
    trades = zip(drawn + losing, found.priorities[first + gaining], strict=True)
    log.append(Annotation("rank", images[found.rows[scene]].digest, priority=float(value)) for scene, value in trades)


def draw(
    log: Log,
    images: Sequence[Entry],
    scenes: np.ndarray,
    classes: Classes,
    seed: int,
    size: int = 0,
    barred: np.ndarray | None = None,
    probabilities: np.ndarray | None = None,
    watched: Sequence[int] = (),
) -> SpotCheck:
    """`SpotCheck.of`, with its rows noted in the log as asked for. From then on their labels cannot teach."""
    _rank_earlier_draw(log, images, scenes, seed)
    check = SpotCheck.of(log, images, scenes, classes, seed, size, barred, probabilities, watched)
    log.ask([images[row] for row in check.rows], MEASURE, "the spot check")
    return check
