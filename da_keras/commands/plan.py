"""Turns the settings into the few objects that the other modules take."""

import dataclasses
from typing import Any

import numpy as np

from da_keras.backbones import NO_WEIGHTS
from da_keras.backbones.backbone import Backbone
from da_keras.backbones.presets import PRESETS
from da_keras.commands.config import Config
from da_keras.data.problem import NO_LABEL, Problem
from da_keras.errors import UserError, check_choice
from da_keras.features.reader import FeatureReader
from da_keras.fitting import strays
from da_keras.fitting.fit import fit
from da_keras.fitting.fitted import Fitted
from da_keras.fitting.labels import learn
from da_keras.fitting.sight import Sight
from da_keras.methods import METHODS, Method
from da_keras.training.recipe import Recipe
from da_keras.training.trainer import Trainer


@dataclasses.dataclass(frozen=True)
class Plan:
    """Settings that have been checked against each other. What depends on the data comes from `recipe`."""

    config: Config
    method: Method
    reader: FeatureReader

    @classmethod
    def of(cls, config: Config) -> "Plan":
        check_choice("method", config.method, METHODS)
        method = METHODS[config.method]
        backbone = Backbone(
            config.backbone, config.weights, config.image_size, config.whole_frame, config.seed, config.places.cache
        ).with_layers(False)
        finetune = config.finetune
        if finetune is None:
            finetune = not backbone.pretrained and method.finetune is not False
        if method.finetune is not None and finetune != method.finetune:
            raise UserError(f"--method={config.method} {'needs' if method.finetune else 'cannot'} --finetune.")
        weights = config.weights if backbone.pretrained else NO_WEIGHTS
        config = dataclasses.replace(config, finetune=finetune, image_size=backbone.size, weights=weights)
        Recipe.of(vars(config), backbone, 0)  # Refuses what no data could mend, before any is read.
        plan = cls(config, method, FeatureReader(backbone, config.exact_features))
        if config.student:
            plan.for_student(config.student)
        return plan

    @property
    def backbone(self) -> Backbone:
        return self.reader.backbone

    @property
    def has_published_trunk(self) -> bool:
        """Whether the backbone's name alone gives its weights."""
        return self.config.backbone in PRESETS and self.backbone.pretrained and not self.config.weights

    def for_student(self, backbone: str) -> "Plan":
        own = dict.fromkeys(("image_size", "batch_size", "learning_rate", "optimizer"))
        steps = None if self.config.finetune else self.config.steps
        settings: dict[str, Any] = {
            **own,
            "steps": steps,
            "method": "auto",
            "weights": "",
            "finetune": False,
            "exact_features": True,
        }
        return Plan.of(dataclasses.replace(self.config, backbone=backbone, student=None, **settings))

    def recipe(self, problem: Problem) -> Recipe:
        images = max(len(problem.source.images), len(problem.target.images))
        return Recipe.of(vars(self.config), self.backbone, images, len(problem.classes.names))

    def fit(self, sight: Sight, trainer: Trainer | None = None) -> Fitted:
        """All the steps of `train` that shape the model, at one go."""
        recipe, problem = self.recipe(sight.problem), strays.moved(sight.problem, strays.find(sight))
        sight = sight if problem is sight.problem else dataclasses.replace(sight, problem=problem)
        fitted = fit(sight, self.method, recipe, trainer or Trainer(sight.devices), self.config.unknown == "auto")
        if np.all(problem.target.labels == NO_LABEL):
            return fitted
        return learn(sight, recipe, fitted.tower, fitted.outcome, {})

    def resolved(self, problem: Problem) -> Config:
        """The settings with every default filled in, but for those that follow the device."""
        by_device = {"precision": self.config.precision, "xla": self.config.xla}
        return dataclasses.replace(self.config, **{**vars(self.recipe(problem)), **by_device})
