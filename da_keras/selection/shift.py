"""Whether the target differs from the source at all, whatever its class shares."""

import numpy as np

from da_keras.data.sampling import sample
from da_keras.selection.geometry import Geometry, nearest, unit

_SOURCE_ROWS = 6000
_TARGET_ROWS = 2000


def familiarity(geometry: Geometry, seed: int) -> float:
    """About 1 if target images lie as close to the source as its own images do, and 0 if all lie further.

    Each image's similarity to its nearest source image is ranked among those that the same class's source images
    have to theirs. Without a shift the mean rank is a half. A class of one image is no yardstick, and ranks 0.
    """
    rows = sample(len(geometry.source), _SOURCE_ROWS, seed)
    centre, labels = geometry.source.mean(axis=0), geometry.labels[rows]
    source = unit(geometry.source[rows] - centre)
    usual = np.where(np.bincount(labels)[labels] > 1, nearest(source, source, 1)[0][:, 0], np.inf)
    target = geometry.target[sample(len(geometry.target), _TARGET_ROWS, seed)]
    found, rows = nearest(unit(target - centre), source, 1)
    ranks = [np.mean(usual[labels == labels[row]] < value) for value, row in zip(found[:, 0], rows[:, 0], strict=True)]
    return min(1.0, 2 * float(np.mean(ranks)))
