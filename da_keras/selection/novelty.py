"""How much target images resemble the source."""

import numpy as np

from da_keras.selection.boundary import FLOOR
from da_keras.selection.geometry import class_means, nearest, sample_by_class, unit
from da_keras.selection.observations import Observations

_SOURCE_ROWS = 2000
_BLOCK = 4096
# Ratios of squared distances.
_BLANK, _FAR = 0.4, 3.0
_MOST_FAR = 0.2


def likeness(source: np.ndarray, target: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each target row's cosine to the nearest of the source's class means."""
    means = class_means(source, labels)
    centre = means.mean(axis=0)
    blocks = (unit(target[i : i + _BLOCK] - centre) for i in range(0, len(target), _BLOCK))
    return np.concatenate([(block @ unit(means - centre).T).max(axis=1) for block in blocks])


def outliers(seen: Observations) -> np.ndarray:
    """Whether each target image is a picture of nothing, or lies far further from the source than the others do.

    Many far images may be another style of the same classes, and are then left for `claims` to judge.
    """

    def distances(keys: np.ndarray) -> np.ndarray:
        blocks = (unit(seen.target[i : i + _BLOCK]) for i in range(0, len(seen.target), _BLOCK))
        return np.concatenate([2 - 2 * nearest(block, keys, 1)[0][:, 0] for block in blocks]) + FLOOR

    source = unit(seen.source[sample_by_class(seen.labels, _SOURCE_ROWS, seen.seed)])
    gaps = distances(source)
    blank = np.zeros(len(gaps), bool) if seen.blanks is None else distances(unit(seen.blanks)) < _BLANK * gaps
    if blank.all():
        return blank
    between_source_images = 2 * source.var(axis=0).sum()
    far = ~blank & (gaps > max(_FAR * np.median(gaps[~blank]), 1.5 * between_source_images))
    return blank | far & (far[~blank].mean() <= _MOST_FAR)
