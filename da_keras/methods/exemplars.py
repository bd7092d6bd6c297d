"""Classifiers that compare an image with stored source examples, as ordinary layers that export."""

import keras
import numpy as np
from keras import layers, ops

from da_keras.data.sampling import sample
from da_keras.methods.task import Task
from da_keras.training.heads import fixed_dense
from da_keras.training.tower import Tower

MAX_PER_CLASS = 200
MAX_ROWS = 10_000


def samples(task: Task) -> tuple[np.ndarray, np.ndarray]:
    """At most `MAX_ROWS` rows of each domain, in float64."""
    inputs, seed = task.inputs, task.recipe.seed
    source = inputs.source[sample(len(inputs.source), MAX_ROWS, seed)]
    target = inputs.target[inputs.drawn[sample(len(inputs.drawn), MAX_ROWS, seed)]]
    return source.astype(np.float64), target.astype(np.float64)


def choose(task: Task) -> np.ndarray:
    """Source rows `[classes, K]`. A class with fewer than K repeats its own."""
    members = [np.flatnonzero(task.inputs.labels == c) for c in range(task.num_classes)]
    count = min(MAX_PER_CLASS, max(map(len, members)))
    return np.stack([np.resize(rows[sample(len(rows), count, task.recipe.seed)], count) for rows in members])


def nearest_neighbour(task: Task, mean: np.ndarray, projection: np.ndarray) -> Tower:
    """1-NN on (x - mean) @ projection. A class's logit is minus the squared distance to its nearest example."""
    rows = choose(task)
    codes = (task.inputs.source[rows.ravel()] - mean) @ projection
    # A fixed spread gives the logits a usable scale whatever the projection's.
    scale = np.sqrt(10 / (np.square(codes).sum(axis=1).mean() or 1))
    codes, projection = codes * scale, projection * scale
    features = keras.Input(mean.shape)
    fc7 = fixed_dense(features, projection, -mean @ projection)
    closeness = layers.Reshape(rows.shape)(fixed_dense(fc7, 2 * codes.T, -np.square(codes).sum(axis=1)))
    return Tower(keras.Model(features, {"fc7": fc7, "fc8": ops.max(closeness, axis=2)}, name="head"))
