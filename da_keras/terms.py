"""Terms of the objective: a loss with its own name, weight and ramp."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from da_keras import losses
from da_keras.losses import Tensor

serializable = keras.saving.register_keras_serializable("da_keras")


class Batch(NamedTuple):
    """What a term sees: the whole batch over all devices, in float32.

    Attributes:
        source, target: the tower's outputs by name, `fc7` and `fc8` among them.
        labels: the source's class indices.
        beliefs: the target's pseudo-labels `[n, classes]`, if the method supplied any.
        target_inputs: the tower's inputs for the target, if some term sets `needs_inputs`.
        step: the number of updates so far, or `None` outside training.
    """

    source: dict[str, Tensor]
    target: dict[str, Tensor]
    labels: Tensor | None
    beliefs: Tensor | None
    target_inputs: Tensor | None
    step: Tensor | None


def ramp(step: Tensor | None, steps: int) -> Tensor:
    """2 / (1 + exp(-10 p)) - 1 at p = step / steps (Ganin and Lempitsky, 2015). It is 1 without a step or steps."""
    return ops.tanh(5 * step / steps) if steps and step is not None else 1.0


class Term(keras.Layer):
    """Subclasses implement `value`, and `build_for` if they have weights of their own.

    Args:
        weight: its factor in the objective.
        ramp_steps: the steps over which that factor rises from zero. With 0 it is there from the start.
        name: the name of its logged metric.
    """

    needs_inputs = False

    def __init__(self, weight: float = 1.0, ramp_steps: int = 0, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.weight = weight
        self.ramp_steps = ramp_steps
        self.built = True

    def build_for(self, shapes: dict[str, tuple[int | None, ...]]) -> None:
        """Builds sub-layers, given the shapes of the tower's outputs and of its `inputs`."""

    def value(self, batch: Batch) -> Tensor:
        """The unweighted loss, a scalar."""
        raise NotImplementedError

    def factor(self, step: Tensor | None) -> Tensor:
        return self.weight * ramp(step, self.ramp_steps)

    def call(self, batch: Batch, training: bool | None = None) -> Tensor:
        """Returns the value, and adds the weighted value to this layer's `losses`."""
        value = self.value(batch)
        self.add_loss(self.factor(batch.step) * value)
        return value

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "weight": self.weight, "ramp_steps": self.ramp_steps}


class _Alignment(Term):
    prefix: str

    def __init__(self, layer: str, weight: float = 1.0, ramp_steps: int = 0, name: str | None = None) -> None:
        super().__init__(weight, ramp_steps, name=name or f"{self.prefix}_{layer}")
        self.layer = layer

    def build_for(self, shapes: dict[str, tuple[int | None, ...]]) -> None:
        if self.layer not in shapes:
            raise ValueError(f"{self.name} aligns {self.layer}, but the tower has no output of that name.")

    def _features(self, batch: Batch) -> list[Tensor]:
        """Both domains' rows. A map or a sequence of features is averaged over its positions."""
        both = batch.source[self.layer], batch.target[self.layer]
        return [x if len(x.shape) == 2 else ops.mean(x, axis=tuple(range(1, len(x.shape) - 1))) for x in both]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "layer": self.layer}


@serializable
class Coral(_Alignment):
    """CORAL between the domains at the tower's output `layer`.

    It grows with the fourth power of the activations, and on the logits of a few classes SGD would diverge. So
    while its value is above 1, its gradient is divided by that value.
    """

    prefix = "coral"

    def value(self, batch: Batch) -> Tensor:
        value = losses.coral(*self._features(batch))
        fixed = ops.stop_gradient(value)
        return fixed + (value - fixed) / ops.maximum(fixed, 1)


@serializable
class MMD(_Alignment):
    """Multi-kernel MMD between the domains at the tower's output `layer`."""

    prefix = "mmd"

    def value(self, batch: Batch) -> Tensor:
        return losses.mmd(*self._features(batch))


@serializable
class Entropy(Term):
    """The entropy of the target's predictions."""

    def __init__(self, weight: float = 0.1, ramp_steps: int = 0, name: str = "entropy") -> None:
        super().__init__(weight, ramp_steps, name=name)

    def value(self, batch: Batch) -> Tensor:
        return losses.entropy(batch.target["fc8"])


def paper_terms(
    coral: float = 1.0,
    mmd: float = 1.0,
    entropy: float = 0.1,
    *,
    layers: Sequence[str] = ("fc7", "fc8"),
    ramp_steps: int = 500,
) -> list[Term]:
    """CORAL and MMD on `layers` and the target's entropy, with these weights. A weight of 0 leaves its terms out."""
    terms = [
        *(Coral(layer, coral, ramp_steps) for layer in layers),
        *(MMD(layer, mmd, ramp_steps) for layer in layers),
        Entropy(entropy, ramp_steps),
    ]
    return [term for term in terms if term.weight]
