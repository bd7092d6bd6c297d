"""Residual Transfer Network (Long et al., 2016): the source's classifier is the target's plus a small residual."""

import keras
from keras import layers, ops

from da_keras import losses
from da_keras.losses import Tensor
from da_keras.methods.task import Task
from da_keras.terms import Batch, Entropy, Term
from da_keras.training.tower import Tower


class ResidualCrossEntropy(Term):
    """The source's cross-entropy through fc8 + residual(fc8). The residual is left behind after training."""

    def build_for(self, shapes: dict[str, tuple[int | None, ...]]) -> None:
        classes = shapes["fc8"][-1]
        self.residual = keras.Sequential(
            [
                keras.Input((classes,)),
                layers.Dense(classes, activation="relu", kernel_initializer=keras.initializers.RandomNormal(0, 0.01)),
                layers.Dense(classes, kernel_initializer="zeros"),
            ]
        )

    def value(self, batch: Batch) -> Tensor:
        logits = batch.source["fc8"]
        return losses.cross_entropy(logits + self.residual(logits), ops.one_hot(batch.labels, logits.shape[-1]))


class FusedMMD(Term):
    """MMD on the outer products of fc7 and fc8, whose Gram matrix is the product of theirs, entry by entry."""

    def value(self, batch: Batch) -> Tensor:
        fc7, fc8 = (ops.concatenate([batch.source[name], batch.target[name]]) for name in ("fc7", "fc8"))
        gram = ops.matmul(fc7, ops.transpose(fc7)) * ops.matmul(fc8, ops.transpose(fc8))
        return losses.mmd_of_gram(gram, ops.shape(batch.source["fc7"])[0])


def run(task: Task) -> Tower:
    terms = [
        ResidualCrossEntropy(name="residual_cross_entropy"),
        FusedMMD(task.recipe.mmd_weight, task.ramp_steps, name="fused_mmd"),
        Entropy(task.recipe.entropy_weight, task.ramp_steps),
    ]
    return task.fit("rtn", terms, classification_weight=0)
