"""Sets a classifier's temperature, so that its mean confidence is its expected accuracy."""

from collections.abc import Callable

import numpy as np
import scipy.optimize

_LOG_TEMPERATURE_RANGE = (-4.0, 4.5)


def temperature(probabilities: Callable[[float], np.ndarray], accuracy: float) -> float:
    """The one at which the mean of the rows' largest `probabilities` is nearest to `accuracy`."""

    def excess(log_temperature: float) -> float:
        return float(probabilities(float(np.exp(log_temperature))).max(axis=1).mean()) - accuracy

    cold, hot = _LOG_TEMPERATURE_RANGE
    if excess(cold) <= 0 or excess(hot) >= 0:
        return float(np.exp(cold if excess(cold) <= 0 else hot))
    return float(np.exp(scipy.optimize.brentq(excess, cold, hot, xtol=1e-4)))
