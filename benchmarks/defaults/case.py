"""One task with one seed. Its fit is shared by all that is measured on it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from da_keras.commands.config import Config
from da_keras.commands.intake import Intake
from da_keras.commands.plan import Plan
from da_keras.data.collection import Collection
from da_keras.data.entry import Entry
from da_keras.data.problem import NO_CLASS, Problem
from da_keras.evaluation.accuracy import target_accuracy
from da_keras.evaluation.evidence import assess
from da_keras.fitting.fitted import Fitted, Outcome
from da_keras.fitting.sight import Sight
from da_keras.fitting.start import Start
from da_keras.training import devices


@dataclasses.dataclass(frozen=True)
class Case:
    plan: Plan
    intake: Intake
    earlier: Start | None = None

    @classmethod
    def of(cls, config: Config) -> "Case":
        return cls(Plan.of(config), Intake.read(config))

    @functools.cached_property
    def problem(self) -> Problem:
        return self.intake.problem()

    @functools.cached_property
    def sight(self) -> Sight:
        return Sight(self.problem, self.plan.reader, devices.discover(), self.plan.config.seed, self.earlier)

    @functools.cached_property
    def fitted(self) -> Fitted:
        return self.plan.fit(self.sight)

    @functools.cached_property
    def truth(self) -> np.ndarray:
        """The class of each row of the target, or `NO_CLASS`."""
        labels = {
            entry.digest: entry.label or "" for camera in self.intake.targets.values() for entry in camera.entries
        }
        index = self.problem.classes.index
        return np.array([index.get(labels[image.digest], NO_CLASS) for image in self.problem.target.images])

    @functools.cached_property
    def told(self) -> dict[str, Any]:
        """The metrics that a user without any label of the target would get."""
        blind = self.with_target(lambda entry: dataclasses.replace(entry, label=None)).intake.targets
        return assess(self.fitted.outcome, self.problem, blind, vars(self.plan.config), [], {}).metrics()

    def accuracy(self, which: str = "adapted", outcome: Outcome | None = None) -> float:
        """As `train` prints it."""
        return target_accuracy(outcome or self.fitted.outcome, self.problem, self.intake.targets)[which]["accuracy"]

    def with_settings(self, **changes: Any) -> "Case":
        return dataclasses.replace(self, plan=Plan.of(dataclasses.replace(self.plan.config, **changes)))

    def with_target(self, change: Callable[[Entry], Entry | None]) -> "Case":
        """With each of the target's files changed, or left out."""
        targets = {
            name: Collection(list(filter(None, map(change, camera.entries))))
            for name, camera in self.intake.targets.items()
        }
        return dataclasses.replace(self, intake=dataclasses.replace(self.intake, targets=targets))

    def without_source(self, earlier: Start | None = None) -> "Case":
        return dataclasses.replace(self, intake=dataclasses.replace(self.intake, sources={}), earlier=earlier)
