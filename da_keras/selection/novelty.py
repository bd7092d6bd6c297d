"""How much target images resemble the source."""

import numpy as np

from da_keras.selection.geometry import Geometry, class_means, nearest, unit

_SOURCE_ROWS = 6000
_TARGET_ROWS = 2000
_BLOCK = 4096


def familiarity(geometry: Geometry) -> float:
    """About 1 if target images lie as close to the source as its own images do, and 0 if all lie further.

    Each image's similarity to its nearest source image is ranked among those that the same class's source images
    have to theirs. Without a shift the mean rank is a half, whatever the target's class shares.
    """
    centre, labels = geometry.source.mean(axis=0), geometry.labels[:_SOURCE_ROWS]
    source = unit(geometry.source[:_SOURCE_ROWS] - centre)
    usual = nearest(source, source, 1)[0][:, 0]
    found, rows = nearest(unit(geometry.target[:_TARGET_ROWS] - centre), source, 1)
    ranks = [np.mean(usual[labels == labels[row]] < value) for value, row in zip(found[:, 0], rows[:, 0], strict=True)]
    return min(1.0, 2 * float(np.mean(ranks)))


def likeness(source: np.ndarray, target: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each target row's cosine to the nearest of the source's class means."""
    means = class_means(source, labels)
    centre = means.mean(axis=0)
    blocks = (unit(target[i : i + _BLOCK] - centre) for i in range(0, len(target), _BLOCK))
    return np.concatenate([(block @ unit(means - centre).T).max(axis=1) for block in blocks])
