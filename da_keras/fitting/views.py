"""The sample of fc7 that the report draws."""

import numpy as np

from da_keras.data.sampling import sample
from da_keras.selection.observations import Observations
from da_keras.training.tower import Tower

POINTS_PER_DOMAIN = 400
PLOTTED_CLASSES = 40


def choose_rows(seen: Observations) -> tuple[np.ndarray, np.ndarray]:
    """Source and target rows of the classes that are predicted most often."""
    predicted = seen.logits.argmax(axis=1)
    shown = np.argsort(-np.bincount(predicted, minlength=seen.logits.shape[1]), kind="stable")[:PLOTTED_CLASSES]
    source, target = (np.flatnonzero(np.isin(labels, shown)) for labels in (seen.labels, predicted))
    return source[sample(len(source), POINTS_PER_DOMAIN)], target[sample(len(target), POINTS_PER_DOMAIN)]


def fc7(tower: Tower, seen: Observations, source_rows: np.ndarray, target_rows: np.ndarray) -> np.ndarray:
    return tower.outputs(np.concatenate([seen.source[source_rows], seen.target[target_rows]]), "fc7")
