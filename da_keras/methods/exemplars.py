"""Classifiers that compare an image with stored source examples, as ordinary layers that export."""

import keras
import numpy as np
from keras import layers, ops

from da_keras.data.batches import Inputs
from da_keras.data.sampling import sample
from da_keras.methods.task import Task
from da_keras.training.tower import Tower

MAX_PER_CLASS = 200
MAX_ROWS = 10_000


def samples(inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """At most `MAX_ROWS` rows of each domain, in float64."""
    source = inputs.source[sample(len(inputs.source), MAX_ROWS)]
    return source.astype(np.float64), inputs.target[inputs.drawn[sample(len(inputs.drawn), MAX_ROWS)]].astype(
        np.float64
    )


def choose(labels: np.ndarray, num_classes: int) -> np.ndarray:
    """Source rows `[classes, K]`. A class with fewer than K repeats its own."""
    members = [np.flatnonzero(labels == c) for c in range(num_classes)]
    count = min(MAX_PER_CLASS, max(map(len, members)))
    return np.stack([np.resize(rows[sample(len(rows), count)], count) for rows in members])


def fixed_dense(x: keras.KerasTensor, kernel: np.ndarray, bias: np.ndarray) -> keras.KerasTensor:
    layer = layers.Dense(kernel.shape[1])
    y = layer(x)
    layer.set_weights([kernel, bias])
    return y


def nearest_neighbour(task: Task, mean: np.ndarray, projection: np.ndarray) -> Tower:
    """1-NN on (x - mean) @ projection. A class's logit is minus the squared distance to its nearest example."""
    rows = choose(task.inputs.labels, task.num_classes)
    codes = (task.inputs.source[rows.ravel()] - mean) @ projection
    # A fixed spread gives the logits a usable scale whatever the projection's.
    scale = np.sqrt(10 / (np.square(codes).sum(axis=1).mean() or 1))
    codes, projection = codes * scale, projection * scale
    features = keras.Input(mean.shape)
    fc7 = fixed_dense(features, projection, -mean @ projection)
    closeness = layers.Reshape(rows.shape)(fixed_dense(fc7, 2 * codes.T, -np.square(codes).sum(axis=1)))
    return Tower(keras.Model(features, {"fc7": fc7, "fc8": ops.max(closeness, axis=2)}, name="head"))
