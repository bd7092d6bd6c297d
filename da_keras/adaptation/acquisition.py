"""Which images to ask a person about: those whose labels would remove the most variance (Cohn et al., 1996)."""

from collections.abc import Sequence

import numpy as np

from da_keras.adaptation import kernels
from da_keras.adaptation.posterior import Posterior
from da_keras.data.fixed_views import is_crowded
from da_keras.data.problem import NO_LABEL
from da_keras.data.sampling import sample

# These bound the work.
_CANDIDATES = 600
_MOST_LABELS = 600


def _candidates(rows: np.ndarray, doubts: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A sample of the rows in proportion to their doubts, and the doubt that each stands for (priority sampling)."""
    priorities = (doubts / (1 - np.random.default_rng(seed).random(len(doubts))))[rows]
    order = np.argsort(-priorities, kind="stable")
    return rows[order[:count]], np.maximum(doubts[rows[order[:count]]], priorities[order[count:]].max(initial=0))


def _open_rows(scenes: np.ndarray, answered: np.ndarray, barred: np.ndarray, count: int, seed: int) -> np.ndarray:
    """One row of each scene that has no answered and no barred row.

    If those are too few, a third of each crowded scene is added. It may be all that a fixed camera shows, and only a
    second label can tell that it is not one scene.
    """
    rows = np.unique(scenes, return_index=True)[1]
    rows = rows[~np.isin(scenes[rows], scenes[np.append(answered, barred)])]
    if len(rows) >= count:
        return rows
    for scene in np.setdiff1d(scenes[is_crowded(scenes)], scenes[barred]):
        members = np.flatnonzero(scenes == scene)
        rows = np.append(rows, members[sample(len(members), len(members) // 3, seed)])
    return np.setdiff1d(rows, answered)


def choose(
    posterior: Posterior,
    scenes: np.ndarray,
    count: int,
    barred: np.ndarray,
    aim: int | None = None,
    seed: int = 0,
    skipped: Sequence[int] = (),
) -> np.ndarray:
    """At most `count` rows, the most useful first, and as a rule one of a scene.

    None is of a scene that has a row in `barred`. With `aim`, they are the likeliest of that class. A row that
    was `skipped` is passed over as one with a label is.
    """
    probabilities, noise, smoothed = posterior.probabilities, posterior.hyper.label_error, posterior.rows.smoothed
    labelled = np.flatnonzero(posterior.given != NO_LABEL)
    rows = _open_rows(scenes, np.append(labelled, skipped).astype(int), barred.astype(int), count, seed)
    if aim is not None:
        return rows[np.argsort(-probabilities[rows, aim], kind="stable")[:count]]
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    # An image counts by its small margin, and by the chance that the model is wrong where it is sure.
    doubts = 1 - (first - second) * posterior.confidence
    # Nobody has confirmed that a rejected group is of no class. It may be one to add.
    doubts += probabilities[:, -1] * doubts.mean()
    rows, doubts = _candidates(rows, doubts, max(count, _CANDIDATES), seed)
    labelled = np.append(labelled, np.flatnonzero(posterior.rows.given != NO_LABEL))
    points, known = smoothed[rows], smoothed[labelled[sample(len(labelled), _MOST_LABELS, seed)]]
    across = kernels.broad(known, points)
    precision = np.linalg.inv(kernels.broad(known, known) + noise * np.eye(len(known))).astype(np.float32)
    covariance, chosen = kernels.broad(points, points) - across.T @ precision @ across, list[int]()
    for _ in range(min(count, len(rows))):
        gains = doubts.astype(np.float32) @ np.square(covariance) / (covariance.diagonal() + noise)
        gains[chosen] = -np.inf
        chosen.append(best := int(gains.argmax()))
        covariance -= np.outer(covariance[best], covariance[best] / (covariance[best, best] + noise))
    return rows[chosen]
