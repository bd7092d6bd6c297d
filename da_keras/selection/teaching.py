"""Revises the beliefs about a target by the few labels that a user gave.

The labels are explained by a share of the earlier beliefs plus a kernel ridge regression on what those get wrong.
The share and the ridge are averaged over by how well they predict each label from the others.
"""

import numpy as np
import scipy.optimize
from scipy.special import softmax

from da_keras.data.problem import NO_CLASS, NO_LABEL
from da_keras.data.sampling import sample
from da_keras.selection import likeness
from da_keras.selection.observations import Observations, Study

_MAX_LABELS = 2000
_SHARES = (0, 0.25, 0.5, 0.75, 1)
_RIDGES = (0.03, 0.1, 0.3, 1, 3)
# How often people give a wrong label.
_SLIPS = 0.05


def _regress(kernel: np.ndarray, prior: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
    """Class scores for every row, and for each labelled row without its own label. `kernel` is `[all, labelled]`."""
    wanted, flat = np.eye(prior.shape[1])[labels], 1 / prior.shape[1]
    values, vectors = np.linalg.eigh(kernel[rows].astype(np.float64))
    fits = []
    for ridge in _RIDGES:
        inverse = (vectors / (values + ridge)) @ vectors.T
        for share in _SHARES:
            coefficients = inverse @ (wanted - flat - share * (prior[rows] - flat))
            fits.append((share, coefficients, coefficients / inverse.diagonal()[:, None]))
    shares, coefficients, misses = (np.array(part) for part in zip(*fits, strict=True))
    weights = softmax(-len(rows) / 4 * np.log1p(np.square(misses).sum(axis=(1, 2))))
    scores = flat + weights @ shares * (prior - flat) + kernel @ np.tensordot(weights, coefficients, 1)
    return scores, wanted - np.tensordot(weights, misses, 1)


def _sharpness(left_out: np.ndarray, labels: np.ndarray) -> float:
    """The factor that makes scores the logits of the true class, given that some labels are slips."""

    def surprise(log_factor: float) -> float:
        right = softmax(np.exp(log_factor) * left_out, axis=1)[np.arange(len(labels)), labels]
        return (log_factor - 2) ** 2 - np.log((1 - _SLIPS) * right + _SLIPS / left_out.shape[1]).sum()

    return float(np.exp(scipy.optimize.minimize_scalar(surprise, bounds=(0, 4), method="bounded").x))


def revise(seen: Observations, study: Study, probabilities: np.ndarray, find_unknown: bool) -> Study:
    """`probabilities` are the classifier's for every target row, from before `seen.given` had labels."""
    rows = np.union1d(study.rows, np.flatnonzero(seen.given != NO_LABEL))
    given, classes = seen.given[rows], probabilities.shape[1]
    # Being of no class is one more class, the last.
    other = np.isin(rows, study.rows[~study.known])[:, None]
    prior = np.hstack([probabilities[rows] * ~other, other])
    labelled, wanted = np.flatnonzero(given != NO_LABEL), np.where(given == NO_CLASS, classes, given)
    used = labelled[sample(len(labelled), _MAX_LABELS, seen.seed)]
    points = likeness.points(seen.target[rows])
    kernel = likeness.kernel(points, points[used])
    scores, left_out = _regress(kernel, prior, used, wanted[used])
    sharpness = _sharpness(left_out, wanted[used])
    expected = softmax(sharpness * left_out, axis=1)
    # A label is doubtful if a slip explains it better than the other labels and the beliefs do.
    doubtful = (1 - _SLIPS) * expected[np.arange(len(used)), wanted[used]] < _SLIPS / classes
    doubtful &= expected.max(axis=1) > 0.5
    if doubtful.any() and not doubtful.all():
        scores = _regress(kernel[:, ~doubtful], prior, used[~doubtful], wanted[used[~doubtful]])[0]
    beliefs = softmax(sharpness * scores, axis=1)
    rest = beliefs[given == NO_LABEL].max(axis=1)
    beliefs[labelled] = np.eye(classes + 1)[wanted[labelled]]
    known = (beliefs.argmax(axis=1) < classes) | (not find_unknown) & (given != NO_CLASS)
    likely = np.where(expected.argmax(axis=1) == classes, NO_CLASS, expected.argmax(axis=1))
    record = {
        **study.record,
        "accuracy_from_labels": 100 * float(rest.mean() if len(rest) else 1 - _SLIPS),
        "doubtful": [
            {"row": int(rows[i]), "given": int(given[i]), "likely": int(guess)}
            for i, guess in zip(used[doubtful], likely[doubtful], strict=True)
        ],
    }
    beliefs = beliefs[:, :classes] + 1e-9
    return Study(rows, beliefs / beliefs.sum(axis=1, keepdims=True), known | ~known.any(), True, record)
