"""The source's labels that are most likely wrong, from out-of-fold predictions (Northcutt et al., 2021)."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from da_keras.data.sampling import sample

_FOLDS = 5
# The inverse penalty of each pass. A later one can fit closer, since the doubtful labels weigh less in it.
_PASSES = (10, 30)
_COMPONENTS = 256
_ROWS_AT_ONCE = 2000


class Suspect(NamedTuple):
    """A source row, and the class that the other scenes suggest for it."""

    row: int
    suggestion: int


def embed(features: np.ndarray, widths: Sequence[int], seed: int = 0) -> np.ndarray:
    """The standardised layers' principal components, at unit length. The pooled output weighs as much as the rest."""
    some = np.asarray(features[sample(len(features), _ROWS_AT_ONCE, seed)], np.float32)
    weights = np.array([max(len(widths) - 1, 1), *[1] * (len(widths) - 1)])
    mean, deviation = some.mean(axis=0), some.std(axis=0)
    scale = np.repeat((weights / weights.sum() / widths) ** 0.5, widths) / (deviation + 1e-3 * deviation.mean() + 1e-12)
    scale = scale.astype(np.float32)
    axes = randomized_svd((some - mean) * scale, min(_COMPONENTS, *some.shape), n_iter=1, random_state=seed)[2]
    starts, basis = range(0, len(features), _ROWS_AT_ONCE), (axes * scale).T
    return normalize(np.concatenate([(features[i : i + _ROWS_AT_ONCE] - mean) @ basis for i in starts]))


def _folds(labels: np.ndarray, scenes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Deals each class's scenes out in turn. A class of one scene stays in every fold, as -1."""
    first = np.unique(scenes, return_index=True)[1]
    turns = np.lexsort((rng.random(len(first)), labels[first])).argsort() % _FOLDS
    folds = turns[scenes]
    return np.where(np.bincount(np.unique([labels, folds], axis=1)[0])[labels] > 1, folds, -1)


def find(
    features: np.ndarray, widths: Sequence[int], labels: np.ndarray, scenes: np.ndarray, seed: int = 0
) -> list[Suspect]:
    """The rows for which the other scenes suggest another class, the worst first.

    A row with a negative label takes no part. A class of one scene has nothing to be compared with, and no suspect.
    """
    rows = np.flatnonzero(labels >= 0)
    classes, given = np.unique(labels[rows], return_inverse=True)
    if len(classes) < 2:
        return []
    x, scenes = embed(features, widths, seed)[rows], np.unique(scenes[rows], return_inverse=True)[1]
    rng, own, best = np.random.default_rng(seed), np.ones(len(rows)), given.copy()
    # A scene counts once, and every class the same, or all of a rare one would be suspect.
    weights = 1 / np.bincount(scenes)[scenes]
    weights *= weights.sum() / len(classes) / np.bincount(given, weights)[given]
    trust = np.ones(len(rows))
    for strength in _PASSES:
        folds, trusted = _folds(given, scenes, rng), weights * trust
        for fold in np.unique(folds[folds >= 0]):
            out = folds == fold
            with warnings.catch_warnings(action="ignore"):  # That classes with few images might be a regression's.
                model = LogisticRegression(C=strength, max_iter=1000).fit(x[~out], given[~out], trusted[~out])
            probabilities = model.predict_proba(x[out])
            own[out], best[out] = probabilities[np.arange(out.sum()), given[out]], probabilities.argmax(axis=1)
            trust[out] = own[out] / probabilities.max(axis=1)
    return [Suspect(int(rows[i]), int(classes[best[i]])) for i in np.argsort(own, kind="stable") if best[i] != given[i]]
