"""A problem's images as arrays, and as a tower sees them. Each is read when it is first needed."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from da_keras.data import probes, rows
from da_keras.data.entry import Entry
from da_keras.data.pipeline import Inputs
from da_keras.data.problem import NO_LABEL, Problem
from da_keras.features.reader import FeatureReader
from da_keras.selection.observations import Observations
from da_keras.training.devices import Devices
from da_keras.training.tower import Tower


@dataclasses.dataclass(frozen=True)
class Sight:
    problem: Problem
    reader: FeatureReader
    devices: Devices

    def _features(self, images: Sequence[Entry], role: str) -> np.ndarray:
        if self.devices.workers > 1:
            self.reader.fill(images[self.devices.worker :: self.devices.workers], role)
            self.devices.any(False)
        return self.reader.rows(images, role)

    def _pixels(self, images: Sequence[Entry], role: str) -> np.ndarray:
        return rows.pixel_rows(images, self.reader.backbone.side, self.reader.backbone.cache, role)

    @functools.cached_property
    def frozen(self) -> Inputs:
        source, target = self.problem.source, self.problem.target
        return Inputs(self._features(source.images, "source"), source.labels, self._features(target.images, "target"))

    @functools.cached_property
    def pixels(self) -> Inputs:
        source, target = self.problem.source, self.problem.target
        return Inputs(self._pixels(source.images, "source"), source.labels, self._pixels(target.images, "target"))

    def through(self, tower: Tower, seed: int) -> Observations:
        """The features that the tower's head is given, and its logits. The target's labels are left out."""
        if tower.trunk:
            scratch = self.reader.backbone.cache
            source = tower.features(self.pixels.source, "source", scratch)
            target = tower.features(self.pixels.target, "target", scratch)
            blanks = tower.features(self._pixels(probes.blanks(), "blank frames"), "blank frames", scratch)
        else:
            source, target = self.frozen.source, self.frozen.target
            blanks = self._features(probes.blanks(), "blank frames")
        problem, given, logits = self.problem, np.full(len(target), NO_LABEL, np.int32), tower.outputs(target)
        domains = problem.source.domains, problem.target.domains
        return Observations(source, problem.source.labels, target, logits, given, *domains, blanks=blanks, seed=seed)
