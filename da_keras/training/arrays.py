"""A problem's images as arrays: frozen features, pixels, and what a trunk sees. Each is read when first needed."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from da_keras.adaptation import Observations
from da_keras.data import probes, rows, scenes
from da_keras.data.entry import Entry
from da_keras.data.problem import Problem
from da_keras.errors import UserError
from da_keras.features import names
from da_keras.features.reader import FeatureReader
from da_keras.fitted import Parent
from da_keras.training.devices import Devices
from da_keras.training.tower import Tower


@dataclasses.dataclass(frozen=True)
class Arrays:
    """A problem without sources has the examples of its `parent`, or else only its class names."""

    problem: Problem
    reader: FeatureReader
    devices: Devices
    parent: Parent | None = None
    seed: int = 0

    @functools.cached_property
    def _images(self) -> dict[str, Sequence[Entry]]:
        problem = self.problem
        return {"source": problem.source.images, "target": problem.target.images, "blank frames": probes.blanks()}

    def _features(self, role: str) -> np.ndarray:
        images = self._images[role]
        if self.devices.workers > 1:
            self.reader.fill(images[self.devices.worker :: self.devices.workers], role)
            self.devices.any(False)
        return self.reader.rows(images, role)

    @functools.cached_property
    def pixels(self) -> dict[str, np.ndarray]:
        """By role, for those that have images."""
        side, cache = self.reader.backbone.side, self.reader.backbone.cache
        return {role: rows.pixel_rows(images, side, cache, role) for role, images in self._images.items() if images}

    def _names(self) -> np.ndarray | None:
        backbone = self.reader.backbone
        if self.parent and not backbone.text_tower:  # A fine-tuned trunk has left its text tower behind.
            known = self.parent.examples.names
            return known if known is not None and len(known) == self.parent.classes else None
        found = names.embed(backbone, self.problem.classes.names[: self.parent.classes if self.parent else None])
        if found is None and not (self.problem.sources or self.parent):
            raise UserError(
                "--classes needs a pretrained backbone that reads text, such as siglip2_base, with its tokenizer. "
                f"This {backbone.name} has none."
            )
        return found

    def _shaken(self, tower: Tower | None, images: Sequence[Entry]) -> np.ndarray:
        backbone, role = self.reader.backbone, "shaken copies"
        if not (tower and tower.trunk):
            return self.reader.rows(images, role)
        return tower.features(rows.pixel_rows(images, backbone.side, backbone.cache, role), role, backbone.cache)

    def scenes(self, role: str, features: np.ndarray, tower: Tower | None = None) -> np.ndarray:
        """Groups the near copies in the "source" or the "target", given the features that `observe(tower)` has."""
        read = functools.partial(self._shaken, tower)
        found = scenes.group(features, self.reader.backbone.widths, self._images[role], read, self.seed)
        self.reader.release()
        return found

    def copies(self, seen: Observations, tower: Tower | None = None) -> np.ndarray:
        """Whether each target image is a near copy of a source row."""
        read = functools.partial(self._shaken, tower)
        return scenes.copies_of(seen.source, seen.target, seen.widths, self._images["target"], read, self.seed)[0]

    def observe(self, tower: Tower | None = None, grouped: np.ndarray | None = None) -> Observations:
        """Both domains through the tower's own trunk, or else the frozen one. The target's labels are left out.

        `grouped` holds the target's scenes, if they are known already.
        """
        problem, backbone, tuned = self.problem, self.reader.backbone, tower and tower.trunk
        # Fine-tuning moves the features away from the names, which then serve only for want of a source.
        embedded = None if tuned and problem.sources else self._names()
        if tower and tuned:
            found = {role: tower.features(pixels, role, backbone.cache) for role, pixels in self.pixels.items()}
        else:
            found = {role: self._features(role) for role, images in self._images.items() if images}
        target = found["target"]
        source, labels, domains = found.get("source", target[:0]), problem.source.labels, problem.source.domains
        if self.parent:
            examples = self.parent.examples
            source, labels, domains = examples.features, examples.labels, examples.domains
        return Observations(
            source=source,
            labels=labels,
            target=target,
            widths=backbone.widths,
            classes=self.parent.classes if self.parent else len(problem.classes.names),
            source_domains=domains,
            target_domains=problem.target.domains,
            scenes=self.scenes("target", target, tower) if grouped is None else grouped,
            names=embedded,
            blanks=found["blank frames"],
        )
