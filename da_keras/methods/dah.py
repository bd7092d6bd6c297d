"""Domain Adaptive Hashing (Venkateswara et al., 2017): fc8 is a hash code, and classes are found by similar codes."""

import keras
import numpy as np
from keras import layers, ops

from da_keras import losses
from da_keras.losses import Tensor
from da_keras.methods import exemplars
from da_keras.methods.task import Task
from da_keras.terms import MMD, Batch, Term
from da_keras.training.heads import fixed_dense
from da_keras.training.tower import Tower

BITS = 64
# Inner products of codes reach 64, where the sigmoid and the softmax have no gradient left.
SCALE = 0.125
# These codes have weaker gradients than logits do, and take larger weights at the same learning rate.
_HASH_WEIGHT = 15.0
_MMD_FACTOR = 5.0
_MATCH_WEIGHT = 10.0
_QUANTISATION_WEIGHT = 0.1
# Codes near zero, as a classifier's fc8 gives at first, are a saddle of the hash loss.
_START_FACTOR = 5.0


def _similarities(a: Tensor, b: Tensor) -> Tensor:
    return SCALE * ops.matmul(ops.tanh(a), ops.transpose(ops.tanh(b)))


class SupervisedHash(Term):
    """-log P(same class | codes) over the source's pairs, of which the few that match weigh ten times as much."""

    def value(self, batch: Batch) -> Tensor:
        products = _similarities(batch.source["fc8"], batch.source["fc8"])
        same = ops.cast(ops.equal(ops.expand_dims(batch.labels, 1), batch.labels), "float32")
        return ops.mean(_MATCH_WEIGHT * same * ops.softplus(-products) + (1 - same) * ops.softplus(products))


class Quantisation(Term):
    """The mean squared distance of the source's code bits from -1 or 1."""

    def value(self, batch: Batch) -> Tensor:
        return ops.mean(ops.square(1 - ops.abs(ops.tanh(batch.source["fc8"]))))


class HashEntropy(Term):
    """The entropy of the target's classes, with p(c) proportional to the mean of exp(similarity) to class c's codes."""

    def __init__(self, classes: int, weight: float, ramp_steps: int) -> None:
        super().__init__(weight, ramp_steps, name="hash_entropy")
        self.classes = classes

    def value(self, batch: Batch) -> Tensor:
        members = ops.one_hot(batch.labels, self.classes)
        members = members / ops.maximum(ops.sum(members, axis=0), 1)
        mass = ops.matmul(ops.exp(_similarities(batch.target["fc8"], batch.source["fc8"])), members)
        return losses.entropy(ops.log(mass + 1e-20))


def run(task: Task) -> Tower:
    terms = [
        SupervisedHash(_HASH_WEIGHT, name="supervised_hash"),
        Quantisation(_QUANTISATION_WEIGHT, task.ramp_steps, name="quantisation"),
        HashEntropy(task.num_classes, task.recipe.entropy_weight, task.ramp_steps),
        *(MMD(layer, _MMD_FACTOR * task.recipe.mmd_weight, task.ramp_steps) for layer in ("fc7", "fc8")),
    ]
    hasher = task.learner.new_tower(BITS)
    kernel = hasher.head.get_layer("fc8").kernel
    kernel.assign(_START_FACTOR * kernel)
    task.fit("dah", terms, hasher, classification_weight=0)
    rows = exemplars.choose(task)
    codes = np.tanh(hasher.outputs(task.source_features(hasher))[rows.ravel()])
    features = keras.Input(hasher.head.input_shape[1:])
    outputs = hasher.head(features)
    products = fixed_dense(ops.tanh(outputs["fc8"]), SCALE * codes.T, np.zeros(len(codes)))
    logits = ops.log(ops.sum(ops.exp(layers.Reshape(rows.shape)(products)), axis=2))
    return Tower(keras.Model(features, {"fc7": outputs["fc7"], "fc8": logits}, name="hash_head"), hasher.trunk)
