"""Domain-adversarial training (Ganin and Lempitsky, 2015): fc7 learns to fool a domain classifier."""

import keras
import tensorflow as tf
from keras import layers, ops

from da_keras.losses import Tensor
from da_keras.methods.task import Task
from da_keras.terms import Batch, Term, ramp
from da_keras.training.tower import Tower

_HIDDEN = 256
_LENGTH = 4.0
_RATE = 0.3
_DECAY = 0.02


def reverse_gradient(x: Tensor, strength: Tensor) -> Tensor:
    """The identity, whose gradient is multiplied by `-strength`."""
    return ops.stop_gradient(x) + strength * (ops.stop_gradient(x) - x)


class DomainConfusion(Term):
    """The domain classifier's cross-entropy. It learns at full weight; the ramp acts on the reversed gradient."""

    def build_for(self, shapes: dict[str, tuple[int | None, ...]]) -> None:
        hidden = [layers.Dense(_HIDDEN, activation="relu") for _ in range(2)]
        # It sees directions alone. Else the features fool it by growing, until both diverge.
        bounded = [layers.UnitNormalization(), layers.Rescaling(_LENGTH)]
        self.discriminator = keras.Sequential([keras.Input(shapes["fc7"][1:]), *bounded, *hidden, layers.Dense(1)])

    def factor(self, step: Tensor | None) -> Tensor:
        return self.weight

    def _cross_entropy(self, source: Tensor, target: Tensor) -> Tensor:
        source, target = self.discriminator(source), self.discriminator(target)
        return (ops.mean(ops.softplus(-source)) + ops.mean(ops.softplus(target))) / 2

    def _catch_up(self, source: Tensor, target: Tensor) -> None:
        """One step of plain SGD. Against a classifier that lags behind them, the features circle and never settle."""
        with tf.GradientTape() as tape:
            loss = self._cross_entropy(ops.stop_gradient(source), ops.stop_gradient(target))
        weights = self.discriminator.trainable_weights
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign(weight - _RATE * (gradient + _DECAY * weight))

    def value(self, batch: Batch) -> Tensor:
        features = batch.source["fc7"], batch.target["fc7"]
        if batch.step is not None:
            self._catch_up(*features)
        return self._cross_entropy(*(reverse_gradient(x, ramp(batch.step, self.ramp_steps)) for x in features))


def run(task: Task) -> Tower:
    return task.fit("dann", [DomainConfusion(1.0, task.ramp_steps, name="domain_confusion")])
