"""Gaussian-process regression from labels to the other images (Rasmussen and Williams, 2006, sections 2.2 and 5.4.2).

    one-hot label = trust * (the scores without labels) + f(point) + noise,      f ~ GP(0, kernel)

The trust and the noise are averaged over, by how well each pair predicts every label from the others.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from da_keras.adaptation.hyperparameters import Hyperparameters

# The grids that are averaged over.
_TRUSTS = (0.0, 0.25, 0.5, 0.75, 1.0)
_NOISES = (0.01, 0.1, 1.0)


def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Between unit rows. It is a sum of a constant, which is the offset, a linear kernel, and ever smaller terms."""
    return np.exp(a @ b.T - 1)


class Regression(NamedTuple):
    """Scores are `trust * prior + kernel @ weights`. `held_out` has each labelled row's, from the other labels."""

    trust: float
    weights: np.ndarray
    held_out: np.ndarray


def regress(points: np.ndarray, prior: np.ndarray, labels: np.ndarray, hyper: Hyperparameters) -> Regression:
    """`prior` holds the rows' scores without labels, which sum to 0 over the classes."""
    classes, rows = prior.shape[1], np.arange(len(labels))
    wanted = (labels[:, None] == np.arange(classes)) - 1 / classes
    values, vectors = np.linalg.eigh(kernel(points, points).astype(float))
    precisions = [vectors / (values + noise) @ vectors.T for noise in _NOISES]
    fits, evidence = [], []
    for precision, trust in itertools.product(precisions, _TRUSTS):
        weights = precision @ (wanted - trust * prior)
        fits.append(Regression(trust, weights, wanted - weights / precision.diagonal()[:, None]))
        chances = softmax(hyper.label_scale * fits[-1].held_out, axis=1)[rows, labels]
        evidence.append(np.log(chances + hyper.label_error / classes).sum())
    trust, weights, held_out = (np.average(part, 0, softmax(evidence)) for part in zip(*fits, strict=True))
    return Regression(float(trust), weights.astype(np.float32), held_out)


def likelier_labels(held_out: np.ndarray, labels: np.ndarray, hyper: Hyperparameters) -> np.ndarray:
    """Each row's likeliest class, given the others' labels and its own, which may be a slip."""
    classes = held_out.shape[1]
    own = np.where(labels[:, None] == np.arange(classes), 1, hyper.label_error / max(1, classes - 1))
    return (hyper.label_scale * held_out + np.log(own)).argmax(axis=1)
