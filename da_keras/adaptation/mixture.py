"""A camera's class scores as a Gaussian mixture, fitted by variational EM. `docs/auto.md` has the objective.

    scores | class c  ~  N(gain * (e_c - 1/C) + offset, variance * I),      class ~ prior,

and a Markov random field draws each image toward the classes of similar ones (Celeux, Forbes and Peyrard, 2003).

Scores that lean to one class can come from an offset or from uneven classes. So the mixture is fitted under several
readings of the class prior, and their posteriors are averaged by their evidence.
"""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import entr, expit, rel_entr, softmax

from da_keras.adaptation.hyperparameters import Hyperparameters

# These bound the work.
_STEPS = 10
_DOMINANT_CANDIDATES = 3
# The offset's prior is Student's t, since its scale is only roughly known. This is the fewest with a finite variance.
_DEGREES_OF_FREEDOM = 3


@dataclasses.dataclass(frozen=True)
class Camera:
    """The data of one mixture.

    Attributes:
        scores: `[N, C]`, from the source's midpoint, in units of their spread.
        noise, offset_variance: the variances that the source expects of an image and of the offset, over all classes.
        gains: how far out each class lies in the source, `[C]`.
        field: from centred class probabilities `[N, C]` to what the other images say of each.
    """

    scores: np.ndarray
    noise: float
    offset_variance: float
    gains: np.ndarray
    field: Callable[[np.ndarray], np.ndarray]


def _log_offset_prior(offset: np.ndarray, variance: float) -> float:
    """Up to a constant. `variance` is that of one class score."""
    surprise = offset @ offset / variance / _DEGREES_OF_FREEDOM
    return float(-(max(1, len(offset) - 1) + _DEGREES_OF_FREEDOM) / 2 * np.log1p(surprise))


class _Reading:
    """The mixture under one Dirichlet prior on the class prior, which has the mean `expected`."""

    def __init__(self, camera: Camera, expected: np.ndarray, hyper: Hyperparameters) -> None:
        self.camera, self.expected, self.hyper = camera, expected, hyper
        self.size, self.classes = camera.scores.shape
        self.mean = camera.scores.mean(axis=0)
        self.centred = camera.scores - self.mean
        self.dimensions = max(1, self.classes - 1)
        self.offset_variance = camera.offset_variance / self.dimensions
        self.prior = self.shares = expected
        self.gain, self.variance = 1.0, 0.5 / self.dimensions
        self.messages = np.zeros_like(camera.scores)
        for _ in range(_STEPS):
            self._e_step()
            self._m_step()

    @property
    def floored_variance(self) -> float:
        return self.variance + self.hyper.noise_floor * self.gain**2

    @property
    def mean_variance(self) -> float:
        """How well the mean score is known."""
        return self.floored_variance / min(self.hyper.offset_weight, self.size)

    @property
    def lean(self) -> np.ndarray:
        """The part of the mean score that the classes' shares do not explain."""
        return self.mean - self.gain * (self.shares - 1 / self.classes)

    @property
    def stiffness(self) -> float:
        """The share of the lean that is not taken for an offset."""
        return self.mean_variance / (self.mean_variance + self.offset_variance)

    def _e_step(self) -> None:
        offset = (1 - self.stiffness) * self.lean
        bias = (self.variance * np.log(self.prior) / self.gain - offset).astype(np.float32)
        logits = self.gain / self.floored_variance * (self.camera.scores + bias + self.gain * self.messages)
        self.posterior = softmax(logits, axis=1)
        self.shares = self.posterior.mean(axis=0)
        # A class pulls with its expected weight, or one that has grown would go on growing.
        pull = np.square((self.expected + self.prior) / (self.shares + self.prior)).astype(np.float32)
        self.messages = pull * self.camera.field(self.posterior - self.shares)

    def _m_step(self) -> None:
        """The gain is drawn to 1, the variance to the source's, and the class prior to the expected one."""
        weight, uneven, stiffness = self.hyper.prior_weight, self.shares - 1 / self.classes, self.stiffness
        self.prior = (self.shares + weight * self.expected) / (1 + weight)
        covariance, spread = np.vdot(self.posterior, self.centred) / self.size, 1 - self.shares @ self.shares
        gain = (1 + covariance + stiffness * uneven @ self.mean) / (1 + spread + stiffness * uneven @ uneven)
        self.gain = max(float(gain), 1e-3)
        self.residual = max(float(1 - 2 * self.gain * covariance + self.gain**2 * spread), 1e-6) / self.dimensions
        self.variance = (self.residual + weight * self.camera.noise / self.dimensions) / (1 + weight)

    def log_evidence(self) -> float:
        """The objective, up to a constant that all readings share."""
        scores = -self.dimensions / 2 * (np.log(self.variance) + self.residual / self.variance)
        classes = self.shares @ np.log(self.prior) + entr(self.posterior).sum() / self.size
        field = self.gain**2 / self.floored_variance * np.vdot(self.posterior, self.messages) / self.size / 2
        prior = -self.hyper.prior_weight * rel_entr(self.expected, self.prior).sum()
        offset = _log_offset_prior(self.lean, self.offset_variance + self.mean_variance)
        return float(min(self.hyper.evidence_weight, self.size) * (scores + classes + field + prior) + offset)


def _readings(camera: Camera, shares: np.ndarray, hyper: Hyperparameters) -> Iterator[tuple[np.ndarray, float]]:
    """Expected class priors, each with its odds: the source's, equal shares, and one class dominant.

    The further the source's shares are from equal, the likelier it is that they only tell how it was collected.
    """
    equal = np.full(len(shares), 1 / len(shares))
    same = float(np.exp(-rel_entr(equal, shares).sum()))
    yield shares, same
    if same < 0.99:
        yield equal, 1 - same
    for label in np.argsort(-camera.scores.mean(axis=0))[:_DOMINANT_CANDIDATES]:
        dominant = np.arange(len(shares)) == label
        yield (1 - hyper.dominant_share) * equal + hyper.dominant_share * dominant, hyper.dominant_odds / len(shares)


def _single_class(camera: Camera, hyper: Hyperparameters) -> tuple[np.ndarray, float]:
    """The posterior if the camera shows next to nothing but one class, and the chance that it does.

    A mixture would split that class into its styles, so its likelihood cannot be the judge. The evidence is that the
    mean score lies where one class would, and that the scores vary no more than within a class of the source.
    """
    classes, mean = camera.scores.shape[1], camera.scores.mean(axis=0)
    dimensions, is_it = max(1, classes - 1), np.arange(classes) == mean.argmax()
    direction = is_it - 1 / classes
    gain = np.clip(mean.max() * classes / dimensions, 0, camera.gains[is_it].clip(0).item())
    variance = camera.offset_variance / dimensions + 1e-9
    place = _log_offset_prior(mean - gain * direction, variance) - _log_offset_prior(mean, variance)
    spread = _DEGREES_OF_FREEDOM * np.log(np.clip(camera.noise, 1e-9, 1))
    prior = np.where(is_it, 1, hyper.single_odds / dimensions)
    logits = gain * dimensions * (camera.scores - mean + gain * direction) + np.log(prior)
    return softmax(logits, axis=1), float(expit(np.log(hyper.single_odds / classes) + place + spread))


def fit(camera: Camera, shares: np.ndarray, hyper: Hyperparameters) -> np.ndarray:
    """The posterior `[N, C]`, averaged over the readings. `shares` are those of the source's classes."""
    total, posterior = -np.inf, np.zeros_like(camera.scores)
    for expected, odds in _readings(camera, shares, hyper):
        reading = _Reading(camera, expected, hyper)
        total = np.logaddexp(total, weight := np.log(odds) + reading.log_evidence())
        posterior += float(np.exp(weight - total)) * (reading.posterior - posterior)
    single, chance = _single_class(camera, hyper)
    return posterior + chance * (single.astype(np.float32) - posterior)
