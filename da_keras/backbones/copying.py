"""Copies of a model in another precision."""

from collections.abc import Iterator
from typing import Any

import keras


def all_layers(model: keras.Model) -> Iterator[keras.Layer]:
    """Its layers, and those of the models within it."""
    for layer in model.layers:
        yield from all_layers(layer) if isinstance(layer, keras.Model) else [layer]


def working_copy(
    model: keras.Model, precision: str, image: keras.KerasTensor | None = None, **settings: Any
) -> keras.Model:
    """A copy in the current strategy's scope that computes in `precision`. The original stays plain, for export.

    With `image`, the copy takes that in place of its one input. Every layer is given `settings`.
    """

    def clone(step: keras.Operation) -> Any:
        # A bare operation has no precision of its own; it follows its inputs.
        policy = {"dtype": precision, **settings} if isinstance(step, keras.Layer) else {}
        return type(step).from_config({**step.get_config(), **policy})

    sequential = isinstance(model, keras.Sequential)
    inputs = (
        image
        if image is None
        else keras.tree.map_structure(lambda _: image, model.inputs if sequential else model.input)
    )
    copy = keras.models.clone_model(model, inputs, clone_function=clone, recursive=True)
    for new, old in zip(copy.weights, model.weights, strict=True):
        new.assign(old)
    for layer in all_layers(copy):
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()  # It computes with a snapshot of its weights.
    return copy
