"""Rounds of labels, which are the data set's own. A third of the scenes is never asked for, and gives the score."""

import itertools
from collections.abc import Callable

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import recall_score

from benchmarks.auto.case import Case, percent
from da_keras.adaptation import Posterior, choose
from da_keras.adaptation.geometry import unit
from da_keras.data.problem import NO_LABEL

COUNTS = (0, 5, 10, 15, 20, 25, 30, 40, 50)
Strategy = Callable[[Posterior, int, np.ndarray, int], np.ndarray]


def _open_rows(posterior: Posterior, barred: np.ndarray) -> np.ndarray:
    return np.setdiff1d(np.flatnonzero(posterior.given == NO_LABEL), barred)


def _random(posterior: Posterior, count: int, barred: np.ndarray, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(_open_rows(posterior, barred))[:count]


def _margin(posterior: Posterior, count: int, barred: np.ndarray, seed: int) -> np.ndarray:
    rows = _open_rows(posterior, barred)
    return rows[np.argsort(np.diff(np.sort(posterior.probabilities[rows], axis=1)[:, -2:])[:, 0])[:count]]


def _typiclust(posterior: Posterior, count: int, barred: np.ndarray, seed: int) -> np.ndarray:
    """Hacohen, Dekel and Weinshall (2022): the most typical image of each of the largest clusters without a label."""
    rows = np.setdiff1d(np.arange(len(posterior.given)), barred)
    points, labelled = unit(posterior.target[rows, posterior.classes :]), posterior.given[rows] != NO_LABEL
    clusters = KMeans(min(len(rows), labelled.sum() + count), n_init=1, random_state=seed).fit_predict(points)
    chosen = []
    for cluster in [c for c in np.argsort(-np.bincount(clusters)) if not labelled[clusters == c].any()][:count]:
        members = np.flatnonzero(clusters == cluster)
        distances = np.sqrt((2 - 2 * points[members] @ points[members].T).clip(0))
        chosen.append(members[np.sort(distances, axis=1)[:, :21].sum(axis=1).argmin()])
    return rows[chosen]


STRATEGIES: dict[str, Strategy] = {
    "Chosen": lambda posterior, count, barred, seed: choose(posterior, count, barred, seed=seed),
    "Random": _random,
    "Margin": _margin,
    "TypiClust": _typiclust,
}


def held_out(case: Case) -> np.ndarray:
    scenes = np.random.default_rng(case.seed).permutation(np.unique(case.seen.scenes))
    return np.flatnonzero(np.isin(case.seen.scenes, scenes[: len(scenes) // 3]))


def rounds(
    case: Case, start: Posterior, strategy: Strategy, counts: tuple[int, ...] = COUNTS, wrong: int = 0
) -> list[Posterior]:
    """The posterior at each of the `counts`. A random `wrong` answers are of another class."""
    rng, test, given, found = np.random.default_rng(case.seed), held_out(case), start.given, [start]
    slips = np.where(rng.permutation(counts[-1]) < wrong, rng.integers(1, start.classes, counts[-1]), 0)
    for before, after in itertools.pairwise(counts):
        rows, given = strategy(found[-1], after - before, test, case.seed), given.copy()
        given[rows] = (case.truth[rows] + slips[before : before + len(rows)]) % start.classes
        found.append(start.condition(given))
    return found


def score(case: Case, probabilities: np.ndarray) -> float:
    return percent((probabilities.argmax(axis=1) == case.truth)[held_out(case)])


def lost_recall(case: Case, before: Posterior, after: Posterior) -> float:
    """The most that a class of ten or more images lost, among those that were not asked for."""
    rows = after.given == NO_LABEL
    large = np.flatnonzero(np.bincount(case.truth[rows]) >= 10)
    old, new = (
        recall_score(case.truth[rows], each.probabilities[rows].argmax(axis=1), labels=large, average=None)
        for each in (before, after)
    )
    return 100 * float(np.max(old - new, initial=0))
