"""The header and the rows of each of a run's CSV files."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from da_keras.data.collection import Collection
from da_keras.data.entry import Entry
from da_keras.data.problem import Problem
from da_keras.data.unknown import known, output_names
from da_keras.evaluation.truth import Truth

if TYPE_CHECKING:
    from da_keras.fitting.fitted import Outcome

PREDICTION_COLUMNS = ("path", "label", "confidence", "known")
LABEL_COLUMNS = ("path", "label")

Table = tuple[Sequence[str], Iterable[Sequence[str]]]


def _by_name(problem: Problem, truth: Mapping[str, Collection]) -> list[tuple[Entry, int]]:
    found = Truth(problem, truth)
    return [(entry, found.row_of[entry.digest]) for entry in sorted(found.entries, key=lambda entry: entry.name)]


def _labels(problem: Problem, probabilities: np.ndarray) -> np.ndarray:
    return np.array(output_names(problem.classes.names, probabilities.shape[1]), object)[probabilities.argmax(axis=1)]


def predictions(outcome: "Outcome", problem: Problem, truth: Mapping[str, Collection]) -> Table:
    labels, confidence = _labels(problem, outcome.probabilities), outcome.probabilities.max(axis=1)
    scores = known(outcome.probabilities, outcome.unknown)
    return PREDICTION_COLUMNS, (
        (entry.name, labels[row], f"{confidence[row]:.6f}", f"{scores[row]:.6f}")
        for entry, row in _by_name(problem, truth)
    )


def comparison(outcome: "Outcome", problem: Problem, truth: Mapping[str, Collection]) -> Table:
    after, before = _labels(problem, outcome.probabilities), _labels(problem, outcome.baseline)
    rows = ((entry.name, entry.digest, after[row], before[row]) for entry, row in _by_name(problem, truth))
    return ("path", "sha256", "adapted", "source_only"), rows


def spot_check(problem: Problem, rows: Iterable[int]) -> Table:
    """By absolute path, so that `evaluate` finds the images from anywhere."""
    return LABEL_COLUMNS, ((str(problem.target.images[row].path.absolute()), "") for row in rows)


def to_label(problem: Problem, rows: Iterable[int]) -> Table:
    return LABEL_COLUMNS, ((problem.target.images[row].name, "") for row in rows)
