"""Finds and undoes an offset between the domains that sends nearly all of a camera's images to one class."""

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge

from da_keras.selection import shares
from da_keras.selection.geometry import class_means, sample_by_class
from da_keras.selection.observations import Observations

_SOURCE_ROWS = 4000
_SHRINKAGE = 10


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


def _logits_from(source: np.ndarray, labels: np.ndarray, target: np.ndarray) -> np.ndarray:
    centre, radius = source.mean(axis=0), np.sqrt(source.var(axis=0).sum()) + 1e-9
    model = LogisticRegression(C=10, max_iter=300).fit((source - centre) / radius, labels)
    return np.log(model.predict_proba((target - centre) / radius) + 1e-9)


def undone(seen: Observations, limit: float) -> tuple[np.ndarray, bool]:
    """The baseline's logits, mended for each camera whose `overshoot` reaches `limit`, and whether there was one.

    Those of several sources that have every class and are not overshot label the camera by themselves. If there are
    none, its lean is taken away and it gets the source's class shares.
    """
    rows, logits = sample_by_class(seen.labels, _SOURCE_ROWS, seen.seed), seen.logits.astype(np.float32)
    source, labels, origins = seen.source[rows], seen.labels[rows], seen.origins[rows]
    cameras = np.unique(seen.cameras, return_inverse=True)[1]
    leans, middles = class_means(logits, cameras), class_means(seen.target, cameras)

    def is_overshot(some: np.ndarray) -> np.ndarray:
        return overshoot(source[some], labels[some], middles, leans.argmax(axis=1)) >= limit

    if not (collapsed := is_overshot(np.arange(len(rows)))).any():
        return logits, False
    whole = [origin for origin in np.unique(origins) if len(set(labels[origins == origin])) == logits.shape[1]]
    overshot = {origin: is_overshot(origins == origin) for origin in whole}
    for camera in np.flatnonzero(collapsed):
        own, sound = cameras == camera, np.isin(origins, [origin for origin in whole if not overshot[origin][camera]])
        if sound.any():
            logits[own] = _logits_from(source[sound], labels[sound], seen.target[own])
        else:
            expected = [np.bincount(seen.labels) / len(seen.labels)]
            logits[own] = np.log(shares.pull(shares.probabilities(logits[own] - leans[camera]), expected, np.inf))
    return logits, True
