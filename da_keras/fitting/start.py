"""What takes the place of source images: the class names, or an earlier run."""

import dataclasses

import keras
import numpy as np

from da_keras.selection import names as naming
from da_keras.training.heads import fixed_dense
from da_keras.training.tower import Tower


@dataclasses.dataclass(frozen=True)
class Start:
    """Labelled features, and the classifier that adapting has to beat.

    Attributes:
        origins: the place that each row is from.
        name: what to call that classifier.
        target_rows: where the features stand in the target, if they were taken from it.
    """

    features: np.ndarray
    labels: np.ndarray
    origins: np.ndarray
    tower: Tower
    name: str
    target_rows: np.ndarray | None = None


def from_names(target: np.ndarray, names: np.ndarray, seed: int) -> Start:
    rows, labels = naming.stand_in(target, names, seed)
    features = keras.Input(target.shape[1:])
    directions = keras.layers.UnitNormalization()(features)
    logits = fixed_dense(directions, naming.SCALE * names.T, np.zeros(len(names)))
    tower = Tower(keras.Model(features, {"fc7": directions, "fc8": logits}, name="head"), adapted=False)
    return Start(target[rows], labels.astype(np.int32), np.zeros(len(rows), int), tower, "the class names alone", rows)
