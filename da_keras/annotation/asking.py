"""Decides what a run asks its user to label, notes that in the log, and writes the lists."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from da_keras import adaptation
from da_keras.annotation import spot_check
from da_keras.annotation.log import MEASURE, TEACH, Log
from da_keras.annotation.spot_check import SpotCheck
from da_keras.data import fixed_views
from da_keras.data.classes import Classes
from da_keras.data.entry import Entry
from da_keras.data.problem import NO_LABEL
from da_keras.evaluation.guarantees import Guarantee, Promise, certify, planned_size

_QUESTIONS = 100


@dataclasses.dataclass(frozen=True)
class Asking:
    """Attributes:
    images, groups: one for each row of the target. A group of near copies is a scene until it has two labels.
    classes: with those that labels added.
    learnt: rows whose labels the model has from elsewhere: the source, or an earlier run.
    """

    log: Log
    images: Sequence[Entry]
    groups: np.ndarray
    classes: Classes
    seed: int
    learnt: np.ndarray | None = None

    @property
    def scenes(self) -> np.ndarray:
        taught, checked = (self.log.indices(role, self.images, self.classes) for role in (TEACH, MEASURE))
        return fixed_views.split(self.groups, np.where(taught == NO_LABEL, checked, taught))

    def check(
        self, promise: Promise | None = None, probabilities: np.ndarray | None = None
    ) -> tuple[SpotCheck, Guarantee | None]:
        """Draws the spot check, as large as any promise needs, and proves that promise if it can.

        `probabilities` are the shipped model's. Only a promise needs them.
        """
        scenes, watched = self.scenes, tuple(promise.min_recall) if promise else ()

        def draw(size: int) -> SpotCheck:
            common = self.log, self.images, scenes, self.classes, self.seed
            return spot_check.draw(*common, size, self.learnt, probabilities, watched)

        if not promise or probabilities is None:
            return draw(0), None
        check = draw(0)
        guarantee = certify(promise, probabilities, scenes, check.sample)
        if guarantee.proven:
            return check, guarantee
        size = guarantee.size
        if len(check.open):  # Until they are answered they count as mistakes, so they may be all that is missing.
            size = min(size, planned_size(promise, probabilities, check.sample))
        check = draw(size)
        lacking = max(size - check.available, 0) if guarantee.more_labels else 0
        return check, dataclasses.replace(guarantee, size=size, more_labels=len(check.open), more_scenes=lacking)

    def barred(self, check: SpotCheck) -> np.ndarray:
        """The rows whose scenes are not to be asked for to teach."""
        return np.union1d(check.reserved, [] if self.learnt is None else self.learnt).astype(int)

    @property
    def skipped(self) -> list[int]:
        digests = self.log.skipped
        return [row for row, image in enumerate(self.images) if image.digest in digests]

    def to_teach(self, posterior: adaptation.Posterior, check: SpotCheck) -> np.ndarray:
        """The rows of `to_label.csv`, the most useful first."""
        rows = adaptation.choose(posterior, self.scenes, _QUESTIONS, self.barred(check), None, self.seed, self.skipped)
        self.log.ask([self.images[row] for row in rows], TEACH, "to_label.csv")
        return rows
