"""Sets a classifier's temperature on the target without its labels.

Adapting makes a model sure of its mistakes. So its accuracy is estimated from simpler models that cannot learn
single images by heart, and its mean confidence is made to match.
"""

import numpy as np
import scipy.optimize
from scipy.special import softmax

from da_keras.selection.geometry import Geometry

_MOST = 0.995
_LOG_TEMPERATURE_RANGE = (-4.0, 4.0)


def estimated_accuracy(labels: np.ndarray, beliefs: np.ndarray, geometry: Geometry) -> float:
    """The larger of two estimates for these labels of the geometry's target, since each is too modest in some cases.

    One is the mean probability that `beliefs` give to the labels. The other is how often the nearest of the source's
    class means, once the target's offset is removed, gives the same label.
    """
    belief = np.take_along_axis(beliefs, labels[:, None], axis=1).mean()
    agreement = np.mean(geometry.cosines(labels).argmax(axis=1) == labels)
    return min(float(max(belief, agreement)), _MOST)


def temperature(logits: np.ndarray, accuracy: float) -> float:
    """The divisor of the logits at which the mean confidence is nearest to `accuracy`."""

    def excess(log_temperature: float) -> float:
        return float(softmax(logits / np.exp(log_temperature), axis=1).max(axis=1).mean()) - accuracy

    cold, hot = _LOG_TEMPERATURE_RANGE
    if excess(cold) <= 0 or excess(hot) >= 0:
        return float(np.exp(cold if excess(cold) <= 0 else hot))
    return float(np.exp(scipy.optimize.brentq(excess, cold, hot, xtol=1e-4)))
