"""A problem's images as arrays, and as a tower sees them. Each is read when it is first needed."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from da_keras.data import probes, rows
from da_keras.data.batches import Inputs
from da_keras.data.entry import Entry
from da_keras.data.problem import NO_LABEL, Problem
from da_keras.errors import UserError
from da_keras.features import names
from da_keras.features.reader import FeatureReader
from da_keras.fitting.start import Start, from_names
from da_keras.selection.observations import Observations
from da_keras.training.devices import Devices
from da_keras.training.tower import Tower


@dataclasses.dataclass(frozen=True)
class Sight:
    """A problem without sources starts from `earlier`, or else from its class names."""

    problem: Problem
    reader: FeatureReader
    devices: Devices
    seed: int = 0
    earlier: Start | None = None

    def _features(self, images: Sequence[Entry], role: str) -> np.ndarray:
        if self.devices.workers > 1:
            self.reader.fill(images[self.devices.worker :: self.devices.workers], role)
            self.devices.any(False)
        return self.reader.rows(images, role)

    def _pixels(self, images: Sequence[Entry], role: str) -> np.ndarray:
        return rows.pixel_rows(images, self.reader.backbone.side, self.reader.backbone.cache, role)

    @functools.cached_property
    def _names(self) -> np.ndarray | None:
        return names.embed(self.reader.backbone, self.problem.classes.names)

    @functools.cached_property
    def target(self) -> np.ndarray:
        return self._features(self.problem.target.images, "target")

    @functools.cached_property
    def blanks(self) -> np.ndarray:
        return self._features(probes.blanks(), "blank frames")

    @functools.cached_property
    def start(self) -> Start | None:
        if self.problem.sources or self.earlier:
            return self.earlier
        if self._names is None:
            raise UserError(
                "--classes needs a pretrained backbone that reads text, such as siglip2_base, with its tokenizer. "
                f"This {self.reader.backbone.name} has none."
            )
        return from_names(self.target, self._names, self.seed)

    @functools.cached_property
    def frozen(self) -> Inputs:
        if self.start:
            return Inputs(self.start.features, self.start.labels, self.target)
        return Inputs(self._features(self.problem.source.images, "source"), self.problem.source.labels, self.target)

    @functools.cached_property
    def pixels(self) -> Inputs:
        target = self._pixels(self.problem.target.images, "target")
        if self.start:
            return Inputs(target[self.start.target_rows], self.start.labels, target)
        return Inputs(self._pixels(self.problem.source.images, "source"), self.problem.source.labels, target)

    def through(self, tower: Tower) -> Observations:
        """The features that the tower's head is given, and its logits. The target's labels are left out."""
        if tower.trunk:
            pixels = {"source": self.pixels.source, "target": self.pixels.target}
            pixels["blank frames"] = self._pixels(probes.blanks(), "blank frames")
            source, target, blanks = (tower.features(x, role, self.reader.backbone.cache) for role, x in pixels.items())
        else:
            source, target, blanks = self.frozen.source, self.frozen.target, self.blanks
        start, problem = self.start, self.problem
        return Observations(
            source,
            start.labels if start else problem.source.labels,
            target,
            tower.outputs(target),
            given=np.full(len(target), NO_LABEL, np.int32),
            origins=start.origins if start else problem.source.domains,
            cameras=problem.target.domains,
            names=None if tower.trunk else self._names,
            stand_in=bool(start and start.target_rows is not None),
            blanks=blanks,
            seed=self.seed,
        )

    def read_all(self) -> None:
        """Extracts the frozen features now, and not when they are first needed."""
        _ = self._names, self.frozen, self.blanks
        self.reader.release()
