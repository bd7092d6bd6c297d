"""Teaches a small frozen backbone the answers that the adapted classifier gives on the target."""

import dataclasses

import numpy as np

from da_keras.data.problem import NO_LABEL
from da_keras.data.sampling import sample
from da_keras.fitting.fitted import Outcome
from da_keras.fitting.labels import head_for
from da_keras.fitting.sight import Sight
from da_keras.selection.decision import Decision, decide
from da_keras.selection.observations import Study
from da_keras.training.recipe import Recipe
from da_keras.training.tower import Tower

_MAX_HELD_OUT = 200


@dataclasses.dataclass(frozen=True)
class Student:
    """`agreement` is with the teacher, in percent, on the `held_out` target images that it did not learn from."""

    tower: Tower
    decision: Decision
    agreement: float | None
    held_out: int


def distil(sight: Sight, recipe: Recipe, teacher: Outcome) -> Student:
    """`sight` has the student's backbone. A tenth of the images without a label is held out."""
    answers, classes = teacher.probabilities.argmax(axis=1), teacher.seen.logits.shape[1]
    free = np.flatnonzero(teacher.seen.given == NO_LABEL)
    held_out = free[sample(len(free), min(len(free) // 10, _MAX_HELD_OUT), sight.seed)]
    rows = np.setdiff1d(teacher.study.rows, held_out)
    known = answers[rows] < classes
    beliefs = np.eye(classes, dtype=np.float32)[teacher.seen.logits[rows].argmax(axis=1)]
    study = Study(rows, beliefs, known | ~known.any(), True, {})
    seen = dataclasses.replace(teacher.seen, target=sight.target, blanks=sight.blanks, names=None)
    if sight.problem.sources:
        seen = dataclasses.replace(seen, source=sight.frozen.source)
    else:
        # Each class's best match stands in for it too, in case the teacher gives it to no image.
        examples = np.append(rows[study.known], rows[teacher.probabilities[rows, :classes].argmax(axis=0)])
        labels = np.append(beliefs[study.known].argmax(axis=1), np.arange(classes))
        seen = dataclasses.replace(
            seen, source=seen.target[examples], labels=labels, origins=np.zeros_like(labels), stand_in=True
        )
    tower = head_for(sight, recipe, "student", seen, study)
    seen = dataclasses.replace(seen, logits=tower.outputs(seen.target))
    alike = seen.logits[held_out].argmax(axis=1) == teacher.seen.logits[held_out].argmax(axis=1)
    expected = teacher.decision["expected_accuracy"] * (alike.sum() + 1) / (len(alike) + 1)
    decision = decide(seen, study, teacher.unknown, expected=expected)
    same = decision.probabilities(seen.target, seen.logits).argmax(axis=1)[held_out] == answers[held_out]
    return Student(tower, decision, 100 * float(same.mean()) if len(same) else None, len(same))
