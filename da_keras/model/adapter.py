"""`DomainAdapter`: one tower for both domains, the objective, and the training step."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from da_keras import losses
from da_keras.losses import Tensor
from da_keras.terms import Batch, Term, paper_terms, serializable


def _gather(x: Tensor) -> Tensor:
    """The rows of all replicas in float32. A loss on each replica's share would be another objective."""
    x = ops.cast(x, "float32")
    context = tf.distribute.get_replica_context()
    if not context or context.num_replicas_in_sync == 1:
        return x
    return tf.ensure_shape(context.all_gather(x, axis=0), (None, *x.shape[1:]))


def _with_features(tower: keras.Model) -> keras.Model:
    """Gives a tower that returns logits alone a second output: the input of its last layer."""
    outputs = getattr(tower, "outputs", None)
    if outputs is None or len(outputs) != 1:
        return tower
    last = tower.layers[-1]
    if isinstance(last, keras.layers.Softmax) or getattr(last, "activation", None) is keras.activations.softmax:
        raise ValueError("The tower must return logits. Remove the softmax from its last layer.")
    fc7 = tower.get_layer("fc7") if any(layer.name == "fc7" for layer in tower.layers) else None
    if isinstance(tower, keras.Sequential):
        # A Sequential model calls its layers anew whenever it grows, so their `input` can be stale.
        x = inputs = keras.Input(batch_shape=tower.input_shape, dtype=tower.inputs[0].dtype)
        features = None
        for layer in tower.layers:
            previous, x = x, layer(x)
            features = x if layer is fc7 else features
        return keras.Model(inputs, {"fc7": previous if features is None else features, "fc8": x})
    return keras.Model(tower.input, {"fc7": fc7.output if fc7 else last.input, "fc8": outputs[0]})


@serializable
class DomainAdapter(keras.Model):
    """Trains `tower` on labelled source and unlabelled target batches.

    `fit` takes `((source_inputs, target_inputs), source_labels)`, as `interleave` yields them; `compile` needs an
    optimiser only. Called on a single batch of inputs, as by `predict`, the adapter returns class probabilities.

    Args:
        tower: returns `{"fc7": features, "fc8": logits}` or `(features, logits)`. If it is a functional or
            sequential model with logits alone, the features are its layer `fc7`, or else its last layer's input.
        terms: what is added to the source's cross-entropy. Default: `paper_terms()`.
        weight_decay: added to the gradient of every kernel, as in Caffe, so that momentum acts on it.
        new_layers: names of the tower's layers that are not pretrained. Default: its last layer with weights.
        new_layer_multiplier: how much larger the updates of those layers and of the terms' own weights are.
        classification_weight: of the source's cross-entropy; 0 for a method whose terms replace it.
    """

    def __init__(
        self,
        tower: keras.Model,
        terms: Sequence[Term] | None = None,
        *,
        weight_decay: float = 5e-4,
        new_layers: Sequence[str] | None = None,
        new_layer_multiplier: float = 10.0,
        classification_weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        # Keras would otherwise round the inputs to the precision of the adapter before the tower sees them.
        super().__init__(**{"autocast": False, **kwargs})
        self.tower = _with_features(tower)
        self.terms = paper_terms() if terms is None else list(terms)
        self.weight_decay = weight_decay
        self.new_layers = None if new_layers is None else tuple(new_layers)
        self.new_layer_multiplier = new_layer_multiplier
        self.classification_weight = classification_weight
        names = ["loss", *(["cross_entropy", "accuracy"] if classification_weight else [])]
        self.log_names = (*names, *(term.name for term in self.terms))
        if len(set(self.log_names)) < len(self.log_names):
            raise ValueError(f"Each term needs a name of its own, but the logs would be {self.log_names}.")
        self.trackers = [keras.metrics.Mean(name) for name in self.log_names]

    @property
    def metrics(self) -> list[keras.Metric]:
        return list(self.trackers)

    def build(self, input_shape: Any) -> None:
        while isinstance(input_shape[0], list | tuple):
            input_shape = input_shape[0]
        shape = (None, *input_shape[1:])
        outputs = self._outputs(keras.KerasTensor(shape))
        for term in self.terms:
            term.build_for({"inputs": shape, **{name: output.shape for name, output in outputs.items()}})

    def _outputs(self, inputs: Tensor, training: bool | None = False) -> dict[str, Tensor]:
        outputs = self.tower(inputs, training=training)
        if isinstance(outputs, list | tuple) and len(outputs) == 2:
            outputs = {"fc7": outputs[0], "fc8": outputs[1]}
        if not isinstance(outputs, Mapping) or "fc8" not in outputs:
            raise ValueError('The tower must return {"fc7": features, "fc8": logits} or (features, logits).')
        return dict(outputs)

    def call(self, inputs: Any, labels: Any = None, training: bool | None = False) -> Any:
        """Probabilities for one batch. For a pair of batches, adds the terms' losses and returns their values."""
        if not isinstance(inputs, list | tuple):
            return ops.softmax(ops.cast(self._outputs(inputs, training)["fc8"], "float32"))
        source, target = inputs
        batch = self._batch(source, target, labels, training)
        # Replicas share this list, and take turns until the last gathering above.
        self._losses.clear()
        logs = {}
        for term in self.terms:
            logs[term.name] = term.value(batch)
            self.add_loss(term.factor(batch.step) * logs[term.name])
        if labels is not None and self.classification_weight:
            logs.update(self._classification(batch.source["fc8"], batch.labels))
        return logs

    def _batch(self, source: Tensor, target: Tensor, labels: Any, training: bool | None) -> Batch:
        # One pass, so that BatchNorm keeps a single set of statistics. Without terms the target stays out of them.
        outputs = self._outputs(ops.concatenate([source, target]) if self.terms else source, training)
        count = ops.shape(source)[0]
        labels, beliefs = (*labels, None)[:2] if isinstance(labels, list | tuple) else (labels, None)
        optimizer = getattr(self, "optimizer", None)
        return Batch(
            source={name: _gather(x[:count]) for name, x in outputs.items()},
            target={name: _gather(x[count:]) for name, x in outputs.items() if self.terms},
            labels=None if labels is None else ops.cast(_gather(self._class_indices(labels)), "int32"),
            beliefs=None if beliefs is None else _gather(beliefs),
            target_inputs=_gather(target) if any(term.needs_inputs for term in self.terms) else None,
            step=ops.cast(optimizer.iterations, "float32") if training and optimizer else None,
        )

    @staticmethod
    def _classification(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        # A label outside the classes must not pass as a row without loss.
        targets = tf.one_hot(labels, logits.shape[-1])
        targets = targets / ops.sum(targets, axis=1, keepdims=True)
        correct = ops.equal(ops.argmax(logits, axis=1), labels)
        return {
            "cross_entropy": losses.cross_entropy(logits, targets),
            "accuracy": ops.mean(ops.cast(correct, "float32")),
        }

    def objective(self, data: Any, training: bool) -> dict[str, Tensor]:
        """The total `loss` of one batch, and the unweighted value of each part."""
        inputs, labels = data
        logs = self(inputs, labels=labels, training=training)
        added = [ops.cast(loss, "float32") for loss in self.losses]
        return {"loss": sum(added, self.classification_weight * logs.get("cross_entropy", 0.0)), **logs}

    def _new_variables(self) -> list[keras.Variable]:
        layers = [layer for layer in self.tower._flatten_layers(include_self=False) if layer.weights]
        if self.new_layers is None:
            new = [layer for layer in self.tower.layers if layer.trainable_weights][-1:]
        elif missing := set(self.new_layers) - {layer.name for layer in layers}:
            raise ValueError(f"new_layers: the tower has no layer with weights named {', '.join(sorted(missing))}.")
        else:
            new = [layer for layer in layers if layer.name in self.new_layers]
        return list({id(v): v for layer in (*new, *self.terms) for v in layer.trainable_weights}.values())

    def train_step(self, data: Any, track: bool = True) -> dict[str, Tensor]:
        """One update. Returns the metrics' running means, or with `track=False` this batch's own values."""
        with tf.GradientTape() as tape:
            logs = self.objective(data, training=True)
            # Every replica holds the whole loss, and the optimiser sums their gradients.
            scale = self.optimizer.scale_loss(1 / tf.distribute.get_strategy().num_replicas_in_sync)
            scaled = logs["loss"] * scale
        variables = self.trainable_weights
        gradients = tape.gradient(scaled, variables)
        if self.weight_decay:
            gradients = [
                g if g is None or len(v.shape) < 2 else tf.convert_to_tensor(g) + self.weight_decay * scale * v.value
                for g, v in zip(gradients, variables, strict=True)
            ]
        # Stretching the update, not the gradient, also works for optimisers that normalise gradients.
        new = self._new_variables() if self.new_layer_multiplier != 1 else []
        before = [tf.identity(variable.value) for variable in new]
        self.optimizer.apply(gradients, variables)
        for variable, old in zip(new, before, strict=True):
            variable.assign(old + self.new_layer_multiplier * (variable.value - old))
        return self._track(logs) if track else logs

    def test_step(self, data: Any) -> dict[str, Tensor]:
        """Scores a pair of batches as in training, or plain `(inputs, labels)` by the classification alone."""
        inputs, labels = data
        if isinstance(inputs, list | tuple):
            return self._track(self.objective(data, training=False))
        logs = self._classification(self._outputs(inputs)["fc8"], self._class_indices(labels))
        return self._track({"loss": logs["cross_entropy"], **logs}, ops.shape(inputs)[0])

    @staticmethod
    def _class_indices(labels: Tensor) -> Tensor:
        if len(labels.shape) == 2:
            labels = labels[:, 0] if labels.shape[1] == 1 else ops.argmax(labels, axis=1)
        return ops.cast(labels, "int32")

    def _track(self, logs: dict[str, Tensor], rows: Any = None) -> dict[str, Tensor]:
        trackers = [tracker for tracker in self.trackers if tracker.name in logs]
        for tracker in trackers:
            tracker.update_state(logs[tracker.name], sample_weight=rows)
        return {tracker.name: tracker.result() for tracker in trackers}

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "tower": keras.saving.serialize_keras_object(self.tower),
            "terms": [keras.saving.serialize_keras_object(term) for term in self.terms],
            "weight_decay": self.weight_decay,
            "new_layers": self.new_layers,
            "new_layer_multiplier": self.new_layer_multiplier,
            "classification_weight": self.classification_weight,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "DomainAdapter":
        return cls(**keras.saving.deserialize_keras_object(config, custom_objects))
