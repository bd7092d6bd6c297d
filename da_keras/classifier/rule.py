"""The decision rule as layers, so that every export applies it."""

import keras
from keras import layers

from da_keras.selection.decision import Decision


def probabilities(decision: Decision, features: keras.KerasTensor, logits: keras.KerasTensor) -> keras.KerasTensor:
    p = layers.Softmax()(layers.Rescaling(1 / decision.temperature, name="calibration")(logits))
    return keras.ops.pad(p, ((0, 0), (0, int(decision.unknown == logits.shape[1]))))
