"""Copies of a model in another precision."""

from typing import Any

import keras


def working_copy(model: keras.Model, precision: str) -> keras.Model:
    """A copy in the current strategy's scope that computes in `precision`. The original stays plain, for export."""

    def clone(step: keras.Operation) -> Any:
        # A bare operation has no precision of its own; it follows its inputs.
        policy = {"dtype": precision} if isinstance(step, keras.Layer) else {}
        return type(step).from_config({**step.get_config(), **policy})

    copy = keras.models.clone_model(model, clone_function=clone, recursive=True)
    for new, old in zip(copy.weights, model.weights, strict=True):
        new.assign(old)
    return copy
