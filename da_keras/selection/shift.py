"""Two label-free signs of how the target differs from the source. Neither depends on its class shares."""

import numpy as np
from sklearn.linear_model import Ridge

from da_keras.data.sampling import sample
from da_keras.selection.geometry import Geometry, class_means, nearest, unit

_SOURCE_ROWS = 6000
_TARGET_ROWS = 2000
_SHRINKAGE = 10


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


def overshoot(source: np.ndarray, labels: np.ndarray, points: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Where each point lies on the way from the source's other classes (0) to its class in `classes` (1).

    The way is that of a ridge classifier. The mean of a target stops at about 1 even if it has that class alone, so
    whatever lies beyond is an offset.
    """
    ridge = Ridge(_SHRINKAGE * len(source) * float(source.var(axis=0).mean()) + 1e-6)
    weights = ridge.fit(source, (labels[:, None] == classes).astype(np.float32)).coef_.reshape(len(classes), -1)
    means = class_means(source, labels)
    others = (means.sum(axis=0) - means[classes]) / (len(means) - 1)
    return ((points - others) * weights).sum(axis=1) / (((means[classes] - others) * weights).sum(axis=1) + 1e-9)
