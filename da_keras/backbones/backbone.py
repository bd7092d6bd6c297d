"""A preset with its weights: the trunk, which can be frozen, and the head that follows it."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

from da_keras import files
from da_keras.backbones.presets import IMAGENET_MEAN, IMAGENET_STD, PRESETS
from da_keras.backbones.weights import Recording
from da_keras.config import NO_WEIGHTS, Config
from da_keras.downloads import DownloadError
from da_keras.errors import UserError, brief
from da_keras.progress import some

FC7_WIDTH = 256
# Part of every cache key: raise it when the same weights and pixels start to give other features.
_VERSION = 1


class Backbone:
    """The backbone that `config` names. Weights are fetched and read when they are first needed."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.preset = PRESETS[config.backbone]
        self.pretrained = config.weights != NO_WEIGHTS and bool(config.weights or self.preset.download)
        self.size = config.image_size or self.preset.image_size
        # Images are squashed to `side` and cropped to `size`: 256 and 224 by default.
        self.margin = self.size // 14
        self.side = self.size + 2 * self.margin

    @functools.cached_property
    def weights_id(self) -> str:
        """The checkpoint's SHA-256, or the seed of an untrained trunk."""
        if not self.pretrained:
            return f"untrained, seed {self.config.seed}"
        if self.config.weights or not self.preset.download:
            return files.sha256(Path(self.config.weights))
        return self.preset.download.sha256

    def recipe(self) -> dict[str, Any]:
        """Everything besides the image that decides the trunk's features."""
        recipe = {"version": _VERSION, "name": self.config.backbone, "size": self.size, "weights": self.weights_id}
        return recipe if self.pretrained else {**recipe, "keras": keras.__version__}

    def licence(self) -> str | None:
        known = self.preset.download and self.weights_id == self.preset.download.sha256
        return self.preset.licence if known else None

    @functools.cached_property
    def _state(self) -> Mapping[str, np.ndarray]:
        if self.config.weights or not self.preset.download:
            return self.preset.read(Path(self.config.weights))
        try:
            return self.preset.read(self.preset.download.fetch(self.config.cache))
        except DownloadError as error:
            raise UserError(
                f"Cannot get the weights of {self.config.backbone}: {error}. Fetch that file elsewhere and pass "
                "--weights=<file>, or pass --weights=none to train from scratch."
            ) from error

    @contextlib.contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except (UserError, MemoryError):
            raise
        except Exception as error:  # A wrong file fails in its parser, on a name or on a shape.
            like = f" It must be like {self.preset.download.url}." if self.preset.download else ""
            cause = f"{type(error).__name__}: {brief(error)}"
            raise UserError(
                f"--weights: {self.config.weights} is not a checkpoint of {self.config.backbone} ({cause}).{like}"
            ) from error

    def new_trunk(self) -> keras.Model:
        """Builds the model from RGB in 0..255, `[N, size, size, 3]`, to features `[N, D]`."""
        keras.utils.set_random_seed(self.config.seed)
        mean, std = np.array((self.preset.mean, self.preset.std) if self.pretrained else (IMAGENET_MEAN, IMAGENET_STD))
        images = keras.Input((self.size, self.size, 3))
        normalised = layers.Rescaling((1 / std).tolist(), (-mean / std).tolist())(images)
        trunk = keras.Model(images, self.preset.build(normalised), name="trunk")
        if self.pretrained and self.preset.convert:
            with self._loading():
                state = Recording(self._state)
                for layer in trunk.layers:
                    if layer.weights:
                        layer.set_weights(self.preset.convert(layer, state))
                    if isinstance(layer, layers.BatchNormalization):
                        # A batch's own statistics would change the features under the head that was trained on them.
                        layer.trainable = False
                # A deeper network of the same family would otherwise load in part.
                if extra := sorted(n for n in state.untouched if not any(part in n for part in self.preset.unused)):
                    raise ValueError(f"it also holds {some(extra, 2)}")
        return trunk

    @functools.cached_property
    def frozen_trunk(self) -> keras.Model:
        """One trunk for every use that does not train it."""
        return self.new_trunk()

    def new_head(self, width: int, outputs: int, moments: tuple[np.ndarray, float] | None = None) -> keras.Model:
        """Builds the model from features `[N, width]` to `{"fc7", "fc8"}`.

        Args:
            width: of the trunk's features.
            outputs: of fc8.
            moments: a mean to subtract from the features, and one variance to scale them by. A pretrained fc7
                expects raw features, and does without.
        """
        keras.utils.set_random_seed(self.config.seed + 1)
        x = features = keras.Input((width,))
        if self.preset.own_fc7:
            x = layers.Dropout(self.config.dropout, seed=self.config.seed + 1)(x)
        elif moments:
            scale = moments[1] ** -0.5
            x = layers.Rescaling(scale, (-scale * moments[0]).tolist(), name="centre")(x)
        # A small start leaves less random signal in fc7 for the alignment to match.
        small = keras.initializers.VarianceScaling(1 / 3, distribution="uniform")
        units, first = (4096, "glorot_uniform") if self.preset.own_fc7 else (FC7_WIDTH, small)
        dense = layers.Dense(units, activation="relu", kernel_initializer=first, name="fc7")
        fc7 = dense(x)
        if self.has_pretrained_fc7 and self.preset.convert:
            with self._loading():
                dense.set_weights(self.preset.convert(dense, self._state))
        start = keras.initializers.RandomNormal(stddev=0.01)
        dropped = layers.Dropout(self.config.dropout, seed=self.config.seed + 2)(fc7)
        fc8 = layers.Dense(outputs, kernel_initializer=start, name="fc8")(dropped)
        return keras.Model(features, {"fc7": fc7, "fc8": fc8}, name="head")

    @property
    def has_pretrained_fc7(self) -> bool:
        return self.pretrained and self.preset.own_fc7
