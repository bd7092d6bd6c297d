"""Sets a classifier's temperature on the target without its labels.

Adapting makes a model sure of its mistakes, while source-only's mean confidence stays near its accuracy under a
shift. So the adapted model's accuracy is estimated from that, and its mean confidence is made to match.
"""

import numpy as np
import scipy.optimize
from scipy.special import softmax

# Both were set on the development cases: the temperature at which source-only's confidence meets its accuracy,
# and the net share of the labels moved toward `auto`'s beliefs that were gains.
_BASELINE_TEMPERATURE = 1.3
_GAIN_PER_CHANGE = 0.6
_LOG_TEMPERATURE_RANGE = (-4.0, 4.0)


def estimated_accuracy(labels: np.ndarray, baseline_logits: np.ndarray, beliefs: np.ndarray) -> float:
    believed = beliefs.argmax(axis=1)
    moved = np.mean(labels == believed) - np.mean(baseline_logits.argmax(axis=1) == believed)
    confidence = float(softmax(baseline_logits / _BASELINE_TEMPERATURE, axis=1).max(axis=1).mean())
    return min(confidence + _GAIN_PER_CHANGE * moved, (3 + confidence) / 4)


def temperature(logits: np.ndarray, accuracy: float) -> float:
    """The divisor of the logits at which the mean confidence is nearest to `accuracy`."""

    def excess(log_temperature: float) -> float:
        return float(softmax(logits / np.exp(log_temperature), axis=1).max(axis=1).mean()) - accuracy

    cold, hot = _LOG_TEMPERATURE_RANGE
    if excess(cold) <= 0 or excess(hot) >= 0:
        return float(np.exp(cold if excess(cold) <= 0 else hot))
    return float(np.exp(scipy.optimize.brentq(excess, cold, hot, xtol=1e-4)))
