"""The decision rule as stock layers, so that every export applies it. `adaptation.decision` has it in NumPy."""

import keras
from keras import layers, ops

from da_keras.adaptation import Decision


def probabilities(decision: Decision, features: keras.KerasTensor, logits: keras.KerasTensor) -> keras.KerasTensor:
    scores = layers.Rescaling(1 / decision.temperature, name="calibration")(logits)
    if decision.unknown == logits.shape[1]:
        scores = layers.Concatenate()([scores, ops.max(scores, axis=1, keepdims=True) - 20])
    return layers.Softmax()(scores)
