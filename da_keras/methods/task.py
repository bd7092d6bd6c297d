"""What a method is given, and what it returns."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from da_keras.backbones.backbone import Backbone
from da_keras.config import Config
from da_keras.data import rows
from da_keras.data.pipeline import Batches
from da_keras.model import DomainAdapter
from da_keras.progress import bar
from da_keras.selection.choice import Choice, Rules, choose
from da_keras.selection.geometry import Geometry
from da_keras.terms import Term
from da_keras.training import loop
from da_keras.training.devices import working_copy

_IMAGES_AT_ONCE = 32
_ROWS_AT_ONCE = 1024
_ROWS_FOR_MOMENTS = 20_000
_ALL = slice(None)
# Frozen features are never augmented, so a new head gets this much more weight decay.
_FROZEN_DECAY = 10


class Pair(NamedTuple):
    source: np.ndarray
    target: np.ndarray


@dataclasses.dataclass
class Tower:
    """A classifier in plain float32.

    Attributes:
        head: maps the trunk's features to `{"fc7": features, "fc8": logits}`.
        trunk: the fine-tuned trunk, or `None` for the backbone's frozen one.
        choice: for the report: what the method chose between, and why.
    """

    head: keras.Model
    trunk: keras.Model | None = None
    choice: dict[str, Any] | None = None

    def outputs(self, features: np.ndarray, name: str = "fc8") -> np.ndarray:
        starts = range(0, len(features), _ROWS_AT_ONCE)
        return np.concatenate([self.head(np.asarray(features[i : i + _ROWS_AT_ONCE]))[name].numpy() for i in starts])


def _join(head: keras.Model, trunk: keras.Model | None) -> keras.Model:
    if trunk is None:
        return head
    images = keras.Input(trunk.input_shape[1:])
    return keras.Model(images, head(trunk(images)))


@dataclasses.dataclass
class Task:
    """Two domains, and the means to train on them. It holds no target labels.

    Attributes:
        config: with every default resolved.
        inputs: frozen features, or under `--finetune` uint8 images.
        labels: the source's class indices.
        frozen: when fine-tuning starts from pretrained weights, the same task on frozen features.
    """

    config: Config
    backbone: Backbone
    trainer: loop.Trainer
    inputs: Pair
    labels: np.ndarray
    num_classes: int
    frozen: "Task | None" = None

    @property
    def steps(self) -> int:
        assert self.config.steps is not None
        return self.config.steps

    @property
    def ramp_steps(self) -> int:
        return round(self.config.ramp * self.steps)

    @functools.cached_property
    def moments(self) -> tuple[np.ndarray, float] | None:
        """The mean of the source's frozen features and their variance about it."""
        if self.config.finetune:
            return self.frozen.moments if self.frozen else None
        sample = self.inputs.source[:: -(-len(self.inputs.source) // _ROWS_FOR_MOMENTS)]
        return sample.mean(axis=0, dtype=np.float64), float(sample.var(axis=0).mean()) or 1.0

    @functools.cached_property
    def baseline(self) -> Tower:
        """The source-only classifier: on the frozen tower, unless the backbone is untrained."""
        if self.frozen:
            return self.frozen.baseline
        return self.fit("source_only", [], self._tower(self.num_classes))

    def new_tower(self, outputs: int | None = None, like: Tower | None = None) -> Tower:
        """A tower to train: a fresh one with `outputs` units in fc8, or one that starts from the weights of `like`.

        With neither, fine-tuning starts from the baseline, since aligning features that do not yet tell the classes
        apart can make them collapse.
        """
        if like is None and outputs is None and self.config.finetune and self.config.warm_start:
            like = self.baseline
        tower = self._tower(outputs or self.num_classes)
        if like:
            tower.head.set_weights(like.head.get_weights())
            if tower.trunk and like.trunk:
                tower.trunk.set_weights(like.trunk.get_weights())
        return tower

    def _tower(self, outputs: int) -> Tower:
        trunk = self.backbone.new_trunk() if self.config.finetune else None
        width = trunk.output_shape[-1] if trunk else self.inputs.source.shape[1]
        return Tower(self.backbone.new_head(width, outputs, self.moments), trunk)

    def batches(self, **options: Any) -> Batches:
        assert self.config.batch_size is not None
        crop = self.backbone.size if self.config.finetune else None
        source, target = self.inputs
        return Batches(
            source, self.labels, target, self.config.batch_size, self.config.seed, crop, self.config.flip, **options
        )

    def adapter(self, tower: Tower, terms: Sequence[Term], classification_weight: float = 1.0) -> DomainAdapter:
        """A built and compiled model on the devices, in the run's precision, that starts from `tower`."""
        config, strategy = self.config, self.trainer.devices.strategy
        assert config.learning_rate is not None
        rate, multiplier, decay = config.learning_rate, config.new_layer_multiplier, config.weight_decay
        if not (self.backbone.has_pretrained_fc7 or (tower.trunk and self.backbone.pretrained)):
            rate, multiplier = rate * multiplier, 1.0  # Every layer is new.
            decay *= 1 if tower.trunk else _FROZEN_DECAY
        with strategy.scope():
            keras.utils.set_random_seed(config.seed + 2)
            head, trunk = tower.head, tower.trunk
            if strategy.num_replicas_in_sync > 1 or config.precision != "float32":
                head, trunk = working_copy(head, "float32"), trunk and working_copy(trunk, config.precision)
            model = DomainAdapter(
                _join(head, trunk),
                terms,
                weight_decay=decay,
                new_layers=("fc8",) if self.backbone.has_pretrained_fc7 else ("fc7", "fc8"),
                new_layer_multiplier=multiplier,
                classification_weight=classification_weight,
            )
            model.build(model.tower.input_shape)
            model.compile(loop.sgd(config, rate), jit_compile=False, auto_scale_loss=False)
            model.optimizer.build(model.trainable_weights)
        return model

    def fit(
        self,
        stage: str,
        terms: Sequence[Term],
        tower: Tower | None = None,
        *,
        classification_weight: float = 1.0,
        **batch_options: Any,
    ) -> Tower:
        """Trains a tower on the source's cross-entropy plus `terms`. `stage` names its logs and checkpoints."""
        tower = tower or self.new_tower()
        model = self.adapter(tower, terms, classification_weight)
        self.trainer.fit(stage, model, self.batches(**batch_options), self.steps, bool(self.config.xla))
        _join(tower.head, tower.trunk).set_weights(model.tower.get_weights())
        return tower

    def fit_head_first(self, stage: str, terms: Callable[["Task"], Sequence[Term]]) -> Tower:
        """Like `fit`, but pretrained weights are fine-tuned under a head that `terms` have trained on frozen features.

        Use it for terms that are far from their minimum at the source-only head. CORAL on its confident logits is,
        and would shrink them by wrecking the trunk's first layers.
        """
        start = None
        if self.frozen and self.config.warm_start:
            start = self.frozen.fit(f"{stage}_frozen", terms(self.frozen))
        return self.fit(stage, terms(self), self.new_tower(like=start))

    def features(self, tower: Tower, role: Literal["source", "target"], which: np.ndarray | slice = _ALL) -> np.ndarray:
        """What the tower's head sees of a domain's rows, or of some of them."""
        if tower.trunk is None:
            return getattr((self.frozen or self).inputs, role)[which]
        trunk, inner = tower.trunk, slice(self.backbone.margin, self.backbone.margin + self.backbone.size)
        forward = tf.function(lambda x: trunk(x), input_signature=[tf.TensorSpec(trunk.input_shape)], autograph=False)
        images = getattr(self.inputs, role)[which]
        chunks = (images[i : i + _IMAGES_AT_ONCE, inner, inner] for i in range(0, len(images), _IMAGES_AT_ONCE))
        features = (row for chunk in chunks for row in forward(chunk.astype(np.float32)).numpy())
        return rows.stack(bar(features, f"Reading the {role}", len(images)), len(images), self.config.cache)

    @functools.cached_property
    def baseline_features(self) -> Pair:
        return Pair(self.features(self.baseline, "source"), self.features(self.baseline, "target"))

    @functools.cached_property
    def baseline_logits(self) -> np.ndarray:
        """For the target."""
        return self.baseline.outputs(self.baseline_features.target)

    @functools.cached_property
    def geometry(self) -> Geometry:
        source, target = self.baseline_features
        return Geometry.of(source, self.labels, target, self.baseline_logits)

    @functools.cached_property
    def choice(self) -> Choice:
        """What the source-only model and its features suggest about the target's labels."""
        return choose(self.geometry, Rules())
