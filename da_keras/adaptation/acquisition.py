"""Which images to ask a person about."""

import numpy as np

from da_keras.adaptation.posterior import Posterior
from da_keras.data.problem import NO_LABEL


def choose(posterior: Posterior, count: int, barred: np.ndarray, aim: int | None = None, seed: int = 0) -> np.ndarray:
    """At most `count` rows, the most useful first, and at most one of a scene.

    None is of a scene that has a label, or that has a row in `barred`. With `aim`, they are likely of that class.
    """
    top = np.sort(posterior.probabilities, axis=1)
    order = np.argsort(top[:, -1] - top[:, -2] if aim is None else -posterior.probabilities[:, aim])
    used = np.append(posterior.scenes[barred.astype(int)], posterior.scenes[posterior.given != NO_LABEL])
    order = order[~np.isin(posterior.scenes[order], used)]
    return order[np.sort(np.unique(posterior.scenes[order], return_index=True)[1])][:count]
