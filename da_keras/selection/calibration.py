"""Sets a classifier's temperature on the target without its labels.

Adapting makes a model sure of its mistakes. So its accuracy is estimated from classifiers that did not learn from the
target, and its mean confidence is made to match.
"""

import numpy as np
import scipy.optimize
from scipy.special import softmax

from da_keras.selection.geometry import Geometry

# Both were set on the development cases: the temperature at which source-only's confidence meets its accuracy,
# and the net share of the labels moved toward `auto`'s beliefs that were gains.
_BASELINE_TEMPERATURE = 1.3
_GAIN_PER_CHANGE = 0.6
_MOST = 0.995
_LOG_TEMPERATURE_RANGE = (-4.0, 4.0)


def estimated_accuracy(labels: np.ndarray, geometry: Geometry, beliefs: np.ndarray) -> float:
    """The mean of two estimates for these labels of the geometry's target.

    One is source-only's mean confidence, which stays near its accuracy under a shift, plus a share of the labels that
    moved toward `beliefs`. The other is how often the nearest of the source's class means gives the same label.
    """
    believed = beliefs.argmax(axis=1)
    moved = np.mean(labels == believed) - np.mean(geometry.logits.argmax(axis=1) == believed)
    confidence = softmax(geometry.logits / _BASELINE_TEMPERATURE, axis=1).max(axis=1).mean()
    agreement = np.mean(geometry.cosines(believed).argmax(axis=1) == labels)
    return float(min(confidence + _GAIN_PER_CHANGE * moved, _MOST) + min(agreement, _MOST)) / 2


def temperature(logits: np.ndarray, accuracy: float) -> float:
    """The divisor of the logits at which the mean confidence is nearest to `accuracy`."""

    def excess(log_temperature: float) -> float:
        return float(softmax(logits / np.exp(log_temperature), axis=1).max(axis=1).mean()) - accuracy

    cold, hot = _LOG_TEMPERATURE_RANGE
    if excess(cold) <= 0 or excess(hot) >= 0:
        return float(np.exp(cold if excess(cold) <= 0 else hot))
    return float(np.exp(scipy.optimize.brentq(excess, cold, hot, xtol=1e-4)))
