"""Finished runs made of arrays, so that nothing has to be trained."""

import dataclasses
from types import SimpleNamespace

import numpy as np

from da_keras.data.classes import Classes
from da_keras.data.collection import Collection
from da_keras.data.entry import Entry
from da_keras.data.problem import NO_LABEL, Domain, Problem
from da_keras.evaluation.evidence import assess
from da_keras.selection.observations import Observations, Study

ABOUT = {"source": ["s"], "target": ["t"], "method": "auto", "backbone": "small_cnn", "finetune": False, "seed": 0}
DECISION = {
    "temperature": 1.0,
    "expected_accuracy": 75.0,
    "expected_range": [65, 85],
    "basis": "A guess.",
    "alarms": [],
}


def picture(number, name=None, label=None):
    pixels = np.random.default_rng(number).integers(256, size=(4, 4, 3), dtype=np.uint8)
    return Entry.of_pixels(name or f"{number}.png", pixels, label)


def probabilities(answers, columns, confidence=0.9):
    confidence = np.broadcast_to(confidence, len(answers))[:, None]
    return np.where(np.eye(columns, dtype=bool)[answers], confidence, (1 - confidence) / (columns - 1))


@dataclasses.dataclass
class Case:
    """`after` and `before` are each image's answers, `labels` its own label, and `given` what `--labels` said."""

    after: list
    before: list | None = None
    labels: list | None = None
    names: tuple = ("a", "b")
    confidence: object = 0.9
    given: dict = dataclasses.field(default_factory=dict)
    before_labels: list | None = None
    cameras: list | None = None
    copies: tuple = ()
    in_source: tuple = ()
    unknown: int | None = 2
    adapted: bool = True
    decision: dict = dataclasses.field(default_factory=dict)
    record: dict = dataclasses.field(default_factory=dict)

    def __post_init__(self):
        count, classes = len(self.after), len(self.names)
        self.images = [picture(i, label=self.labels and self.labels[i]) for i in range(count)]
        cameras = np.array(self.cameras or ["t"] * count)
        given = np.array([self.given.get(i, NO_LABEL) for i in range(count)])
        rows = {str(name): np.flatnonzero(cameras == name) for name in dict.fromkeys(cameras)}
        copies = [(row, dataclasses.replace(self.images[row], name=f"copy{i}")) for i, row in enumerate(self.copies)]
        self.truth = {
            name: Collection([self.images[row] for row in part] + [entry for row, entry in copies if row in part])
            for name, part in rows.items()
        }
        targets = [Domain(name, self.truth[name].unlabelled, given[part]) for name, part in rows.items()]
        shared = [self.images[row] for row in self.in_source]
        self.problem = Problem([Domain.unlabelled("s", shared)], targets, Classes(self.names))
        columns = classes + (self.unknown == classes)
        after = probabilities(self.after, columns, self.confidence)
        rng, labels = np.random.default_rng(0), np.arange(8 * classes) % classes
        source, target = (
            np.eye(classes + 4)[x] + rng.normal(0, 0.1, (len(x), classes + 4)) for x in (labels, self.after)
        )
        logits = np.log(after[:, :classes])
        shown = np.arange(min(count, 10))
        points = np.concatenate([source[:10], target[shown]])
        self.outcome = SimpleNamespace(
            seen=Observations(source, labels, target, logits, given, 0 * labels, self.problem.target.domains),
            study=Study(
                np.arange(count),
                after[:, :classes] / after[:, :classes].sum(axis=1, keepdims=True),
                np.array(self.after) != self.unknown,
                self.adapted,
                {"reason": "It seemed best.", "convincing": False, **self.record},
            ),
            probabilities=after,
            unknown=self.unknown,
            baseline=probabilities(self.before or [0] * count, classes),
            baseline_name="source_only",
            adapted=self.adapted,
            decision={**DECISION, **self.decision},
            views=SimpleNamespace(source_rows=np.arange(10), target_rows=shown, before=points, after=points),
            histories={"source_only": {"loss": np.linspace(1, 0, 250)}},
            before_labels=self.before_labels and probabilities(self.before_labels, columns),
        )
        self.parts = self.outcome, self.problem, self.truth

    def evidence(self, spot_check=None, **about):
        checked = {self.images[row].digest: label for row, label in (spot_check or {}).items()}
        return assess(*self.parts, {**ABOUT, **about}, ["A finding."], checked)

    def metrics(self, spot_check=None, **about):
        return self.evidence(spot_check, **about).metrics()
