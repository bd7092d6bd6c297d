"""Minimum class confusion (Jin et al., 2020): no target image should be shared between two classes."""

from keras import ops

from da_keras.losses import Tensor
from da_keras.methods.task import Task
from da_keras.terms import Batch, Term
from da_keras.training.tower import Tower

_TEMPERATURE = 2.5


class ClassConfusion(Term):
    """The mean off-diagonal mass of the row-normalised P'WP, where W favours images of low entropy."""

    def value(self, batch: Batch) -> Tensor:
        log_p = ops.log_softmax(batch.target["fc8"] / _TEMPERATURE)
        p = ops.exp(log_p)
        certainty = ops.stop_gradient(1 + ops.exp(ops.sum(p * log_p, axis=1, keepdims=True)))
        confusion = ops.matmul(ops.transpose(p * certainty), p)
        return 1 - ops.mean(ops.diagonal(confusion) / (ops.sum(confusion, axis=1) + 1e-12))


def run(task: Task) -> Tower:
    return task.fit("mcc", [ClassConfusion(name="class_confusion")])
