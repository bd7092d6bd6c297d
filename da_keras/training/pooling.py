"""Max pooling that XLA can train under op determinism."""

import functools
import itertools
from typing import Any

import keras
from keras import layers, ops


class _SlicedMaxPooling(layers.MaxPooling2D):
    """The maximum of shifted slices. XLA has no deterministic gradient for the pooling operation itself."""

    def call(self, inputs: Any) -> Any:
        counts = self.compute_output_shape(inputs.shape)[1:3]
        spans = [(count - 1) * stride + 1 for count, stride in zip(counts, self.strides, strict=True)]
        if self.padding == "same":
            sides = zip(spans, self.pool_size, inputs.shape[1:3], strict=True)
            lacking = [max(span + size - 1 - side, 0) for span, size, side in sides]
            widths = [(0, 0), *((n // 2, n - n // 2) for n in lacking), (0, 0)]
            inputs = ops.pad(inputs, widths, constant_values=float("-inf"))
        rows, columns = (
            [slice(start, start + span, stride) for start in range(size)]
            for size, span, stride in zip(self.pool_size, spans, self.strides, strict=True)
        )
        return functools.reduce(ops.maximum, (inputs[:, r, c] for r, c in itertools.product(rows, columns)))


def with_sliced_pooling(model: keras.Model) -> keras.Model:
    """A model that shares the weights of `model`, and computes the same."""

    def swap(step: keras.Operation) -> Any:
        pools = type(step) is layers.MaxPooling2D and step.data_format == "channels_last"
        return _SlicedMaxPooling.from_config(step.get_config()) if pools else step

    return keras.models.clone_model(model, clone_function=swap, recursive=True)
