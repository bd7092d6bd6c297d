"""The decision rule as stock layers, so that every export applies it. `adaptation.decision` has it in NumPy."""

import keras
import numpy as np
from keras import layers, ops

from da_keras.adaptation.boundary import STEEPNESS, Boundary
from da_keras.adaptation.decision import LEAST_REACH, Decision
from da_keras.adaptation.outliers import FLOOR


def _dense(x: keras.KerasTensor, kernel: np.ndarray, bias: np.ndarray, name: str) -> keras.KerasTensor:
    layer = layers.Dense(len(bias), kernel_initializer="zeros", trainable=False, dtype="float32", name=name)
    y = layer(x)
    layer.set_weights([kernel, bias])
    return y


def _log_odds(boundary: Boundary, features: keras.KerasTensor) -> keras.KerasTensor:
    features = features[:, : len(boundary.centre)]
    lengths = ops.sqrt(ops.sum(ops.square(features), axis=1, keepdims=True)) + 1e-9
    points = layers.Rescaling(1.0, (-boundary.centre).tolist(), name="boundary_centre")(features / lengths)
    squares = ops.sum(ops.square(points), axis=1, keepdims=True)

    def least(prototypes: np.ndarray, handicaps: np.ndarray | float, name: str) -> keras.KerasTensor:
        rest = _dense(points, -2 * prototypes.T, np.square(prototypes).sum(axis=1) + handicaps, name)
        return ops.maximum(squares + ops.min(rest, axis=1, keepdims=True), 0) + FLOOR

    inside = ops.log(least(boundary.inner, 0, "inner_prototypes"))
    if not len(boundary.outer):
        return STEEPNESS * (inside - float(np.log(boundary.reach)))
    outside = ops.minimum(least(boundary.outer, boundary.handicaps, "outer_prototypes"), boundary.reach)
    return STEEPNESS * (inside - ops.log(outside))


def probabilities(
    decision: Decision, features: keras.KerasTensor, logits: keras.KerasTensor, shift: keras.KerasTensor | None = None
) -> keras.KerasTensor:
    scores = layers.Rescaling(1 / decision.temperature, name="calibration")(logits)
    if decision.boundary and (column := decision.unknown) is not None:
        log_odds = _log_odds(decision.boundary, features)
        if shift is not None:
            log_odds += 2 * shift * ops.maximum(ops.abs(log_odds), LEAST_REACH)
        rival = ops.max(scores, axis=1, keepdims=True) + log_odds
        if column < logits.shape[1]:
            rival = ops.maximum(rival, scores[:, column : column + 1])
        parts = [scores[:, :column], rival, scores[:, column + 1 :]]
        scores = layers.Concatenate()([part for part in parts if part.shape[1]])
    return layers.Softmax()(scores)
