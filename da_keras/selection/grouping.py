"""Puts images that look alike together."""

import numpy as np
from scipy.cluster import hierarchy

from da_keras.data.sampling import sample
from da_keras.selection.geometry import class_means, unit

_ROWS = 2000
_LEAST_PER_GROUP = 4


def groups(features: np.ndarray, most: int) -> list[np.ndarray]:
    """The rows of at most `most` groups that cover all of them: the largest first, each from its most typical row."""
    if len(features) < 2:
        return [np.arange(1)] * len(features)
    points = unit(np.asarray(features, np.float32))
    some = points[sample(len(points), _ROWS)]
    count = max(1, min(most, len(some) // _LEAST_PER_GROUP))
    centres = unit(class_means(some, hierarchy.fcluster(hierarchy.ward(some), count, "maxclust") - 1))
    cosines = points @ centres.T
    order, labels = np.argsort(-cosines.max(axis=1), kind="stable"), cosines.argmax(axis=1)
    return sorted((order[labels[order] == group] for group in np.unique(labels)), key=len, reverse=True)
