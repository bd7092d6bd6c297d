"""Small classifiers, assembled as a run's are."""

import types
from pathlib import Path
from unittest import mock

import keras
import numpy as np
from keras import layers

from da_keras.backbones.backbone import Backbone
from da_keras.classifier.model import assemble
from da_keras.classifier.review import Review
from da_keras.data.classes import Classes
from da_keras.data.decode.depth import Range
from da_keras.data.entry import Entry
from da_keras.training.tower import Tower

NAMES = ("red", "green", "blue", "unknown")
REVIEW = Review(0.6, {2: 0.2})


def _assemble(tower, unknown, backbone, names, target, review):
    """With a plain softmax for its rule, so that the answers can be worked out."""
    with mock.patch(
        "da_keras.classifier.rule.probabilities", lambda _, features, logits, shift: layers.Softmax()(logits)
    ):
        return assemble(tower, types.SimpleNamespace(unknown=unknown), backbone, Classes(names), target, review, True)


def colour_classifier(unknown_logit=2.0, names=NAMES, review=REVIEW, mixing=0.0):
    """Its logits are the mean red, green and blue over 32, and a constant. The wide layers give int8 work."""
    image, features = keras.Input((16, 16, 3)), keras.Input((240,))
    trunk = keras.Model(
        image, layers.Dense(240)(layers.Dense(240)(layers.GlobalAveragePooling2D()(image))), name="trunk"
    )
    head = keras.Model(features, {"fc8": layers.Dense(len(names))(features)}, name="head")
    spread = np.tile(np.eye(3, len(names)), (80, 1))
    trunk.set_weights([spread.T[:3] / 32, np.zeros(240), np.eye(240) + mixing, np.zeros(240)])
    head.set_weights([spread / 80, unknown_logit * np.eye(len(names))[3]])
    backbone = types.SimpleNamespace(name="colours", weights_id="", side=16, size=16, margin=0, licence=lambda: None)
    deep = Entry("deep", Path(), range=Range("uint16", 0, 4095))
    return _assemble(Tower(head, trunk), 3, backbone, names, [deep], review)


def on_backbone(name, images, **options):
    """Four answers from a random head that spreads the answers over `images`, so that a wrong trunk shows."""
    backbone = Backbone(name, **options)
    inner = slice(backbone.margin, backbone.margin + backbone.size)
    resized = [keras.ops.image.resize(each[None] * 1.0, (backbone.side,) * 2, antialias=True)[0] for each in images]
    seen = backbone.frozen_trunk(np.array(resized, np.float32)[:, inner, inner]).numpy()
    kernel = np.random.default_rng(0).normal(size=(seen.shape[1], 4))
    kernel *= 1.5 / (seen @ kernel).std(axis=0)
    features = keras.Input(seen.shape[1:])
    head = keras.Model(features, {"fc8": layers.Dense(4)(features)}, name="head")
    head.set_weights([kernel, -seen.mean(axis=0) @ kernel])
    return _assemble(Tower(head), 3, backbone, ("a", "b\nc", "d"), (), REVIEW)
