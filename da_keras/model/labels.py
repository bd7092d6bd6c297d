"""Scores logits against labels, which are class indices `[n]` or `[n, 1]`, or one-hot or soft rows `[n, classes]`."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from da_keras import losses
from da_keras.losses import Tensor
from da_keras.terms import serializable


def _are_rows(labels: Tensor) -> bool:
    return len(labels.shape) == 2 and labels.shape[1] != 1


def checked(labels: Any, classes: int) -> Tensor:
    """The labels as a tensor, if their type and shape can fit a tower with `classes` units."""
    if labels is None:
        raise ValueError("The labels are missing. Give ((source_inputs, target_inputs), source_labels).")
    labels = tf.convert_to_tensor(labels)
    if labels.dtype == tf.string or tuple(labels.shape[1:]) not in ((), (1,), (classes,), (None,)):
        raise ValueError(
            f"Labels must be class indices, or one-hot rows for the tower's {classes} units, but have the type "
            f"{labels.dtype.name} and the shape {tuple(labels.shape)}."
        )
    return labels


def indices(labels: Tensor) -> Tensor:
    return ops.cast(ops.argmax(labels, axis=1) if _are_rows(labels) else ops.reshape(labels, (-1,)), "int32")


def strays(labels: Tensor, classes: int, loss: Any) -> Tensor:
    """How many of the float labels name no class, but for those that `loss` was told to ignore."""
    if _are_rows(labels):
        return ops.zeros(())
    stray = ops.not_equal(labels, ops.clip(ops.round(labels), 0, classes - 1))
    if (ignored := _setting(loss, "ignore_class")) is not None:
        stray = ops.logical_and(stray, ops.not_equal(labels, ignored))
    return ops.sum(ops.cast(stray, "float32"))


def _setting(loss: Any, name: str) -> Any:
    return loss.get_config().get(name) if isinstance(loss, keras.Loss) else None


def classification_loss(logits: Tensor, labels: Tensor, weights: Tensor | None, loss: Any) -> Tensor:
    """The value of a Keras `loss` on the rows of all replicas, or for `None` their weighted cross-entropy."""
    if loss is None:
        targets = labels if _are_rows(labels) else tf.one_hot(indices(labels), logits.shape[1])
        return losses.cross_entropy(logits, targets if weights is None else targets * ops.reshape(weights, (-1, 1)))
    scores = logits if _setting(loss, "from_logits") else ops.softmax(logits)
    if not isinstance(loss, keras.Loss):
        return ops.mean(loss(labels, scores) * (1.0 if weights is None else ops.reshape(weights, (-1,))))
    # Keras divides a mean by the number of replicas, expecting each to hold only its own rows.
    shares = 1 if loss.reduction in ("sum", "none", None) else tf.distribute.get_strategy().num_replicas_in_sync
    return ops.sum(loss(labels, scores, weights)) * shares


@serializable
class Accuracy(keras.metrics.SparseCategoricalAccuracy):
    """Accuracy for any form of labels, where Keras's `"accuracy"` keeps to the form that it saw first."""

    def __init__(self, name: str = "accuracy", dtype: str | None = None) -> None:
        super().__init__(name=name, dtype=dtype)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> Any:
        return super().update_state(indices(y_true), y_pred, sample_weight)
