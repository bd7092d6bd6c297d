"""The optimisers of a recipe: SGD, and AdamW with a rate for each layer."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf
from keras.optimizers.schedules import CosineDecay

from da_keras.training.recipe import Recipe

_LAST_RATE = 0.1
_WARM_UP = 0.1
# Each block of a pretrained transformer learns at this share of the rate of the block above it.
_LAYER_DECAY = 0.8
# Decay beside the gradient is not amplified by momentum, and comes with far lower rates.
_DECOUPLED_DECAY = 100


class _LossScale(keras.optimizers.LossScaleOptimizer):
    """Skips a step if the gradients of any replica overflow. Keras looks at those of the first alone."""

    def apply(self, grads: Sequence[Any], trainable_variables: Any = None) -> None:
        context = tf.distribute.get_replica_context()
        if context.num_replicas_in_sync > 1:
            finite = tf.math.is_finite(context.all_reduce("sum", tf.linalg.global_norm(grads)))
            grads = [g if g is None else tf.where(finite, g, float("nan")) for g in grads]
        super().apply(grads, trainable_variables)


def _depth(variable: keras.Variable) -> int | None:
    """0 in a transformer's embeddings, 1 in its first block and so on, and `None` above the blocks."""
    found = re.search(r"(?:^|/)(?:embeddings/|(\d+)-)", variable.path)
    return int(found[1] or -1) + 1 if found else None


def _adamw(recipe: Recipe, rate: float, variables: Sequence[keras.Variable], layer_decay: float) -> keras.Optimizer:
    top = 1 + max((_depth(variable) or 0 for variable in variables), default=0)
    warm_up = int(_WARM_UP * recipe.steps)

    @functools.cache
    def shared(peak: float, decays: bool) -> keras.Optimizer:
        first = peak / (warm_up + 1)
        schedule = CosineDecay(first, recipe.steps - warm_up, _LAST_RATE, warmup_target=peak, warmup_steps=warm_up)
        decay = _DECOUPLED_DECAY * recipe.weight_decay if decays else 0.0
        return keras.optimizers.AdamW(schedule, decay, beta_1=float(recipe.momentum))

    def own(variable: keras.Variable) -> keras.Optimizer:
        depth = _depth(variable)
        is_matrix = variable.name.endswith("kernel") and len(variable.shape) > 1
        return shared(rate * layer_decay ** (0 if depth is None else top - depth), is_matrix and depth != 0)

    return keras.optimizers.MultiOptimizer(own)


def new_optimizer(
    recipe: Recipe, rate: float, variables: Sequence[keras.Variable], layerwise: bool = False
) -> keras.Optimizer:
    """The recipe's optimiser, built for `variables`. Its rate falls along a cosine from `rate` to a tenth.

    AdamW first warms up, decays all matrices but the embeddings, and with `layerwise` slows a transformer's lower
    layers. SGD's decay is part of the gradient, which the model adds.
    """
    if recipe.optimizer == "adamw":
        optimizer = _adamw(recipe, rate, variables, _LAYER_DECAY if layerwise else 1.0)
    else:
        optimizer = keras.optimizers.SGD(CosineDecay(rate, recipe.steps, _LAST_RATE), float(recipe.momentum))
    if recipe.precision == "mixed_float16":
        optimizer = _LossScale(optimizer)
    optimizer.build(variables)
    return optimizer


def split_state(optimizer: keras.Optimizer) -> tuple[list[keras.Variable], list[keras.Variable]]:
    """The variables of its loss scale, which only `mixed_float16` has, and the others."""
    others = getattr(optimizer, "inner_optimizer", optimizer).variables
    return optimizer.variables[: -len(others)], others
