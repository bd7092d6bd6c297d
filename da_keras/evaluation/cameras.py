"""Compares a run's targets with one another."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from da_keras.evaluation import scoring
from da_keras.evaluation.truth import Sample, Truth
from da_keras.evaluation.verdict import percent

if TYPE_CHECKING:
    from da_keras.fitting.fitted import Outcome

_GAP = 10


def compare(outcome: "Outcome", truth: Truth, sample: Sample) -> list[dict[str, Any]]:
    """A row for each camera. An image that two of them hold counts for both."""

    def describe(name: str) -> dict[str, Any]:
        rows = np.unique([truth.row_of[entry.digest] for entry in truth.cameras[name].entries])
        answers, correct = outcome.probabilities[rows], sample.within(rows).correct(outcome.probabilities)
        return {
            "name": name,
            "images": len(rows),
            "unknown_share": percent(answers.argmax(axis=1) == outcome.unknown),
            "expected_accuracy": percent(answers.max(axis=1)),
            "measured": scoring.measure(correct) if len(correct) else None,
        }

    return [describe(name) for name in truth.cameras]


def weakest(cameras: Sequence[Mapping[str, Any]]) -> str | None:
    """The camera that does clearly worse than the best one, if there is one."""
    worst = min(cameras, key=lambda camera: camera["expected_accuracy"])
    best = max(camera["expected_accuracy"] for camera in cameras)
    return worst["name"] if worst["expected_accuracy"] < best - _GAP else None
