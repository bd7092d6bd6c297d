"""Domain-adversarial training (Ganin and Lempitsky, 2015): fc7 learns to fool a domain classifier."""

import keras
from keras import layers, ops

from da_keras.losses import Tensor
from da_keras.methods.task import Task, Tower
from da_keras.terms import Batch, Term, ramp

_HIDDEN = 256


def reverse_gradient(x: Tensor, strength: Tensor) -> Tensor:
    """The identity, whose gradient is multiplied by `-strength`."""
    return ops.stop_gradient(x) + strength * (ops.stop_gradient(x) - x)


class DomainConfusion(Term):
    """The domain classifier's cross-entropy. It learns at full weight; the ramp acts on the reversed gradient."""

    def build_for(self, shapes: dict[str, tuple[int | None, ...]]) -> None:
        hidden = [layers.Dense(_HIDDEN, activation="relu") for _ in range(2)]
        self.discriminator = keras.Sequential([keras.Input(shapes["fc7"][1:]), *hidden, layers.Dense(1)])

    def factor(self, step: Tensor | None) -> Tensor:
        return self.weight

    def value(self, batch: Batch) -> Tensor:
        strength = ramp(batch.step, self.ramp_steps)
        source, target = (
            self.discriminator(reverse_gradient(x["fc7"], strength)) for x in (batch.source, batch.target)
        )
        return (ops.mean(ops.softplus(-source)) + ops.mean(ops.softplus(target))) / 2


def run(task: Task) -> Tower:
    return task.fit("dann", [DomainConfusion(1.0, task.ramp_steps, name="domain_confusion")])
