"""When teaching has done its work: the model's answers have settled, and it foresees the labels that it asks for."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

# The answers are stable when they agree this well, by Cohen's kappa, with those of a window of labels ago
# (Bloodgood and Vijay-Shanker, 2009).
_STABLE = 0.99
_WINDOW, LONGEST_WINDOW = 10, 50
# A correction may change few answers now, and many together with the next ones. So this many labels must bring none.
_FORESEEN = 15


class Progress(NamedTuple):
    """The last `window` labels `changed` this many of the answers for the `images` that have no label."""

    window: int
    changed: int
    images: int
    stable: bool
    enough: bool


def kappa(first: np.ndarray, second: np.ndarray) -> float:
    """Agreement beyond chance. Unlike the plain share, it notices a rare class that is still moving."""
    size = max(first.max(initial=0), second.max(initial=0)) + 1
    by_chance = np.bincount(first, minlength=size) @ np.bincount(second, minlength=size) / max(len(first), 1) ** 2
    return float(1 - np.mean(first != second) / (1 - by_chance)) if (first != second).any() else 1.0


def progress(rows: Sequence[int], answers_after: Callable[[int], np.ndarray], classes: int) -> Progress:
    """`rows` were labelled in this order. `answers_after` gives every row's answer after so many of the labels."""
    count, answers = len(rows), answers_after(len(rows))
    # Among many classes a label touches few images, so more labels must pass before the answers count as stable.
    window = min(max(classes // 2, _WINDOW), LONGEST_WINDOW)
    now, then = (np.delete(each, list(rows)) for each in (answers, answers_after(max(count - window, 0))))
    stable, latest = kappa(now, then) >= _STABLE, list(rows[-_FORESEEN:])
    enough = stable and count >= max(window, _FORESEEN)
    enough = enough and np.array_equal(answers_after(count - _FORESEEN)[latest], answers[latest])
    return Progress(min(count, window), int(np.sum(now != then)), len(now), stable, enough)
