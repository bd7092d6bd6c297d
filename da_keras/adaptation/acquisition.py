"""Which images to ask a person about: those whose labels would remove the most variance (Cohn et al., 1996)."""

import numpy as np

from da_keras.adaptation import kernels
from da_keras.adaptation.geometry import sample_by_class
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


def _open_rows(scenes: np.ndarray, labelled: np.ndarray, barred: np.ndarray, count: int, seed: int) -> np.ndarray:
    """One row of each scene that has no label and no barred row.

    If those are too few, up to a third of each crowded scene is added. It may be all that a fixed camera shows, and
    only a second label can tell that it is not one scene.
    """
    rows = np.unique(scenes, return_index=True)[1]
    rows = rows[~np.isin(scenes[rows], scenes[np.append(labelled, barred).astype(int)])]
    if len(rows) >= count:
        return rows
    crowded = np.flatnonzero(is_crowded(scenes) & ~np.isin(scenes, scenes[barred.astype(int)]))
    further = crowded[sample_by_class(scenes[crowded], len(crowded) // 3, seed)]
    return np.setdiff1d(np.append(rows, further), labelled)


def choose(
    posterior: Posterior, scenes: np.ndarray, count: int, barred: np.ndarray, aim: int | None = None, seed: int = 0
) -> np.ndarray:
    """At most `count` rows, the most useful first, and as a rule one of a scene.

    None is of a scene that has a row in `barred`. With `aim`, they are the likeliest of that class.
    """
    probabilities, noise, smoothed = posterior.probabilities, posterior.hyper.label_error, posterior.rows.smoothed
    labelled = np.flatnonzero(posterior.given != NO_LABEL)
    rows = _open_rows(scenes, labelled, barred, count, seed)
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
