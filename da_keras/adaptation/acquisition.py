"""Which images to ask a person about: those whose labels would remove the most variance (Cohn et al., 1996)."""

import numpy as np

from da_keras.adaptation.posterior import Posterior
from da_keras.adaptation.teaching import kernel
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


def choose(posterior: Posterior, count: int, barred: np.ndarray, aim: int | None = None, seed: int = 0) -> np.ndarray:
    """At most `count` rows, the most useful first, and at most one of a scene.

    None is of a scene that has a label, or that has a row in `barred`. With `aim`, the likeliest of that class.
    """
    scenes, probabilities, noise = posterior.scenes, posterior.probabilities, posterior.hyper.label_error
    labelled = np.flatnonzero(posterior.given != NO_LABEL)
    rows = np.unique(scenes, return_index=True)[1]
    rows = rows[~np.isin(scenes[rows], scenes[np.append(labelled, barred).astype(int)])]
    if aim is not None:
        return rows[np.argsort(-probabilities[rows, aim], kind="stable")[:count]]
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    # An image counts by its small margin, and by the chance that the model is wrong where it is sure.
    doubts = 1 - (first - second) * posterior.confidence
    # Nobody has confirmed that a rejected group is of no class. It may be one to add.
    doubts += probabilities[:, -1] * doubts.mean()
    rows, doubts = _candidates(rows, doubts, max(count, _CANDIDATES), seed)
    points, known = posterior.points[rows], posterior.points[labelled[sample(len(labelled), _MOST_LABELS, seed)]]
    across = kernel(known, points)
    precision = np.linalg.inv(kernel(known, known) + noise * np.eye(len(known))).astype(np.float32)
    covariance, chosen = kernel(points, points) - across.T @ precision @ across, list[int]()
    for _ in range(min(count, len(rows))):
        gains = doubts.astype(np.float32) @ np.square(covariance) / (covariance.diagonal() + noise)
        gains[chosen] = -np.inf
        chosen.append(best := int(gains.argmax()))
        covariance -= np.outer(covariance[best], covariance[best] / (covariance[best, best] + noise))
    return rows[chosen]
