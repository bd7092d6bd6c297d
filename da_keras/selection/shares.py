"""Pulls the classes' shares toward expected ones, as far as the predictions make those plausible."""

from collections.abc import Sequence

import numpy as np
from scipy.special import rel_entr

_STEPS = 10
_FIRMEST = 0.9


def normalise(x: np.ndarray) -> np.ndarray:
    return x / x.sum(axis=1, keepdims=True)


def probabilities(logits: np.ndarray) -> np.ndarray:
    """A softmax that leaves every class a chance, so that it can be pulled up and no power of it underflows."""
    return normalise(np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -20)))


def pull(p: np.ndarray, expected: Sequence[np.ndarray], tolerance: float) -> np.ndarray:
    """Scales each class's column of `p` by unbalanced Sinkhorn steps toward the nearest of the `expected` shares.

    Mistakes explain a small departure from those shares, but a large one is real. So the pull is halved where the
    Kullback-Leibler divergence of the shares reaches `tolerance`, and fades beyond it.
    """
    divergences = [float(rel_entr(p.mean(axis=0), shares).sum()) for shares in expected]
    counts = (len(p) * expected[divergences.index(min(divergences))]).astype(p.dtype)
    firmness = _FIRMEST / (1 + (min(divergences) / tolerance) ** 2)
    factors = np.ones_like(counts)
    for _ in range(_STEPS):
        factors = (counts / (p.T @ (1 / (p @ factors)))) ** firmness
    return normalise(p * factors)
