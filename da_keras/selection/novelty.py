"""How much target images resemble the source."""

import numpy as np

from da_keras.selection.boundary import FLOOR
from da_keras.selection.geometry import class_means, nearest, sample_by_class, unit
from da_keras.selection.observations import Observations

_SOURCE_ROWS = 2000
_BLOCK = 4096
# Ratios of squared distances.
_BLANK, _FAR = 0.4, 3.0


def likeness(source: np.ndarray, target: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each target row's cosine to the nearest of the source's class means."""
    means = class_means(source, labels)
    centre = means.mean(axis=0)
    blocks = (unit(target[i : i + _BLOCK] - centre) for i in range(0, len(target), _BLOCK))
    return np.concatenate([(block @ unit(means - centre).T).max(axis=1) for block in blocks])


def outliers(seen: Observations) -> np.ndarray:
    """Whether each target image is a picture of nothing, or lies far further from the source than the others do.

    A far image must also be further than pictures of nothing are. A nearer one may show the classes in another style.
    """

    def distances(features: np.ndarray, keys: np.ndarray) -> np.ndarray:
        blocks = (unit(features[i : i + _BLOCK]) for i in range(0, len(features), _BLOCK))
        return np.concatenate([2 - 2 * nearest(block, keys, 1)[0][:, 0] for block in blocks]) + FLOOR

    source = unit(seen.source[sample_by_class(seen.labels, _SOURCE_ROWS, seen.seed)])
    gaps, blank = distances(seen.target, source), np.zeros(len(seen.target), bool)
    least = _FAR * source.var(axis=0).sum()
    if seen.blanks is not None:
        blank = distances(seen.target, unit(seen.blanks)) < _BLANK * gaps
        least = max(least, np.median(distances(seen.blanks, source)))
    return blank if blank.all() else blank | (gaps > max(least, _FAR * np.median(gaps[~blank])))
