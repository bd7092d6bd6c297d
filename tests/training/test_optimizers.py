"""AdamW against its formula in NumPy, and the recipe's defaults."""

import dataclasses

import keras
import numpy as np
import pytest

from da_keras.commands.config import Config
from da_keras.commands.plan import Plan
from da_keras.training.optimizers import new_optimizer
from da_keras.training.recipe import Recipe

# Each layer's share of the rate, and whether its first weight decays.
LAYERS = {"embeddings": (0.8**3, 0), "0-query": (0.8**2, 1), "1-norm1": (0.8, 0), "pool-key": (1, 1), "fc8": (1, 1)}


def recipe_of(**settings):
    plan = Plan.of(Config(**settings))
    return Recipe.of(vars(plan.config), plan.backbone, 0), plan.backbone


def test_adamw_slows_the_lower_layers_and_decays_only_their_matrices():
    recipe = dataclasses.replace(recipe_of(backbone="dinov2_small", finetune=True)[0], steps=20, precision="float32")
    layers = [keras.layers.LayerNormalization(name=n) if "norm" in n else keras.layers.Dense(2, name=n) for n in LAYERS]
    variables, rng = keras.Sequential([keras.Input((2,)), *layers]).trainable_weights, np.random.default_rng(0)
    for variable in variables:
        variable.assign(np.ones(variable.shape))
    optimizer, gradients = new_optimizer(recipe, 0.1, variables, layerwise=True), rng.normal(size=4)
    for g in gradients:
        optimizer.apply([keras.ops.full(v.shape, g, "float32") for v in variables], variables)
    rates = 0.1 * np.array([1 / 3, 2 / 3, 1, 0.1 + 0.45 * (1 + np.cos(np.pi / 18))])
    for layer in layers:
        share, decays = LAYERS[layer.name]
        for variable, decay in zip(layer.weights, (0.05 * decays, 0), strict=True):
            w, m, v = 1, 0, 0
            for t, (g, rate) in enumerate(zip(gradients, share * rates, strict=True), start=1):
                m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
                w -= rate * (decay * w + m / (1 - 0.9**t) / np.sqrt(v / (1 - 0.999**t)))
            np.testing.assert_allclose(variable.numpy(), w, atol=1e-4, err_msg=variable.path)


@pytest.mark.parametrize(
    ("settings", "optimizer", "rate"),
    [
        ({"backbone": "dinov2_small", "finetune": True}, "adamw", 3e-5),
        ({"backbone": "dinov2_small", "finetune": True, "optimizer": "sgd"}, "sgd", 1e-5),
        ({"backbone": "dinov2_small"}, "sgd", 3e-3),
        ({"backbone": "resnet18", "finetune": True}, "sgd", 1e-4),
    ],
)
def test_only_a_transformer_that_trains_gets_adamw(settings, optimizer, rate):
    recipe, backbone = recipe_of(**settings)
    assert (recipe.optimizer, recipe.learning_rate) == (optimizer, rate)
    frozen = recipe.frozen(backbone, 0)
    assert (frozen.optimizer, frozen.learning_rate) == ("sgd", 3e-3)
