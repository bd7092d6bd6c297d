"""One pair of domains with one seed, and harder cases made from its features."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from da_keras import adaptation, pipeline
from da_keras.adaptation import Observations
from da_keras.commands.config import Config
from da_keras.commands.intake import Intake
from da_keras.commands.plan import Plan
from da_keras.commands.suite.tasks import tasks_of
from da_keras.data.problem import Problem
from da_keras.features.reader import FeatureReader
from da_keras.fitted import Fitted, Outcome

GROUPS = ("specialist", "field", "office31", "pacs")
_OFFICE = {"A": "amazon", "W": "webcam", "D": "dslr"}


def pairs(group: str, data: Path) -> dict[str, list[str]]:
    """Each pair's source and target folder."""
    if group == "office31":
        return {
            task: [str(data / group / _OFFICE[each] / "images") for each in task.split("-")]
            for task in tasks_of(group, data)
        }
    if group == "pacs":
        return {
            task: [str(data / group / each) for each in task.split("-")] for task in ("photo-cartoon", "cartoon-photo")
        }
    return tasks_of(group, data)


def percent(right: np.ndarray) -> float:
    return 100 * float(np.mean(right))


@dataclasses.dataclass(frozen=True)
class Case:
    """`truth` holds each target row's class, with one more for none of them. `rows` are those of the whole pair."""

    seen: Observations
    truth: np.ndarray
    rows: np.ndarray
    seed: int

    def fit(self, open_set: bool = True) -> adaptation.Posterior:
        return adaptation.fit(self.seen, open_set, self.seed)

    def accuracy(self, probabilities: np.ndarray) -> float:
        return percent(probabilities.argmax(axis=1) == self.truth)

    def _thinned(self, labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng(self.seed)
        return np.sort(np.concatenate([rng.permutation(np.flatnonzero(labels == c))[:n] for c, n in enumerate(counts)]))

    def with_target(self, rows: np.ndarray) -> "Case":
        seen = self.seen
        seen = dataclasses.replace(
            seen, target=seen.target[rows], target_domains=seen.target_domains[rows], scenes=seen.scenes[rows]
        )
        return Case(seen, self.truth[rows], self.rows[rows], self.seed)

    def with_source(self, rows: np.ndarray) -> "Case":
        seen = self.seen
        seen = dataclasses.replace(
            seen, source=seen.source[rows], labels=seen.labels[rows], source_domains=seen.source_domains[rows]
        )
        return dataclasses.replace(self, seen=seen)

    def dominant(self, label: int) -> "Case":
        """That class stays whole, and the others are thinned to a quarter of the target, or to one image each."""
        sizes = np.bincount(self.truth)
        counts = np.full(len(sizes), max(1, sizes[label] // 3 // (len(sizes) - 1)))
        counts[label] = sizes[label]
        return self.with_target(self._thinned(self.truth, counts))

    def some_classes(self, count: int) -> "Case":
        kept = np.random.default_rng(self.seed).permutation(self.seen.classes)[:count]
        return self.with_target(np.flatnonzero(np.isin(self.truth, kept)))

    def few_images(self, count: int) -> "Case":
        return self.with_target(np.sort(np.random.default_rng(self.seed).permutation(len(self.truth))[:count]))

    def rare(self, label: int) -> "Case":
        """The source keeps one image of that class for each 75 of its largest."""
        counts = np.bincount(self.seen.labels)
        counts[label] = max(1, round(counts.max() / 75))
        return self.with_source(self._thinned(self.seen.labels, counts))

    def open(self, known: Sequence[int], unknown: Sequence[int]) -> "Case":
        """With only the `known` classes in the source, and those and the `unknown` ones in the target."""
        case = self.with_source(np.flatnonzero(np.isin(self.seen.labels, known)))
        case = case.with_target(np.flatnonzero(np.isin(self.truth, [*known, *unknown])))
        index = np.full(self.seen.classes, len(known))
        index[list(known)] = range(len(known))
        names = None if case.seen.names is None else case.seen.names[list(known)]
        seen = dataclasses.replace(case.seen, labels=index[case.seen.labels], classes=len(known), names=names)
        return dataclasses.replace(case, seen=seen, truth=index[case.truth])

    def without_source(self) -> "Case":
        return self.with_source(np.zeros(0, int))


class _Unchecked(FeatureReader):
    """Close calls are not read again in float32. That would take most of the time, and decide only near ties."""

    is_rounded = False


@dataclasses.dataclass(frozen=True)
class Pair:
    config: Config

    @functools.cached_property
    def intake(self) -> Intake:
        return Intake.read(self.config)

    @functools.cached_property
    def problem(self) -> Problem:
        return self.intake.problem()

    @functools.cached_property
    def setup(self) -> pipeline.Setup:
        plan = Plan.of(self.config)
        return dataclasses.replace(plan, reader=_Unchecked(plan.backbone)).setup(self.problem)

    @functools.cached_property
    def fitted(self) -> Fitted:
        """By the whole pipeline, as `train` runs it."""
        return pipeline.fit(self.problem, self.setup)

    @property
    def outcome(self) -> Outcome:
        return self.fitted.outcome

    @functools.cached_property
    def case(self) -> Case:
        seen = self.outcome.seen if "fitted" in vars(self) else self.setup.arrays(self.problem).observe()
        labels = {entry.digest: entry.label for camera in self.intake.targets.values() for entry in camera.entries}
        truth = np.array(
            [self.problem.classes.index[labels[image.digest] or ""] for image in self.problem.target.images]
        )
        return Case(seen, truth, np.arange(len(truth)), self.config.seed)
