"""Compares a run's targets with one another."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from da_keras.evaluation import scoring
from da_keras.evaluation.truth import Sample, Truth
from da_keras.evaluation.verdict import ENOUGH_IMAGES, percent
from da_keras.selection.decision import decide
from da_keras.selection.observations import Study

if TYPE_CHECKING:
    from da_keras.fitting.fitted import Outcome

# In points, from the best camera.
_ACCURACY_GAP, _UNKNOWN_GAP = 10, 25


def _expected(outcome: "Outcome", truth: Truth, rows: np.ndarray) -> float:
    """The run's estimate, made for these rows alone: the confidence cannot show that one whole camera is misread.

    Labels on its images can, and have then gone into the confidence.
    """
    study = outcome.study
    inside = np.isin(study.rows, rows) & (outcome.probabilities[study.rows].argmax(axis=1) != outcome.unknown)
    if truth.taught[rows].any() or inside.sum() < ENOUGH_IMAGES:
        return percent(outcome.probabilities[rows].max(axis=1))
    # The record is left out: what holds for the cameras together need not hold for this one.
    part = Study(study.rows[inside], study.beliefs[inside], study.known[inside], study.adapt, {})
    return decide(outcome.seen, part).record["expected_accuracy"]


def compare(outcome: "Outcome", truth: Truth, sample: Sample) -> list[dict[str, Any]]:
    """A row for each camera. An image that two of them hold counts for both."""

    def describe(name: str) -> dict[str, Any]:
        rows = np.unique([truth.row_of[entry.digest] for entry in truth.cameras[name].entries])
        correct = sample.within(rows).correct(outcome.probabilities)
        return {
            "name": name,
            "images": len(rows),
            "unknown_share": percent(outcome.probabilities[rows].argmax(axis=1) == outcome.unknown),
            "expected_accuracy": _expected(outcome, truth, rows),
            "measured": scoring.measure(correct) if len(correct) else None,
        }

    return [describe(name) for name in truth.cameras]


def weakest(cameras: Sequence[Mapping[str, Any]]) -> str | None:
    """The camera that is clearly less accurate than the best one, or else one that gives far more unknown images."""

    def accuracy(camera: Mapping[str, Any]) -> tuple[float, float]:
        """The likely one and the highest. A few labels only keep the estimate within their interval."""
        found = camera["measured"]
        if found and found["images"] >= min(ENOUGH_IMAGES, camera["images"]):
            return found["accuracy"], found["interval"][1]
        return (float(np.clip(camera["expected_accuracy"], *(found["interval"] if found else (0, 100)))),) * 2

    worst, best = min(cameras, key=accuracy), max(map(accuracy, cameras))[0]
    if accuracy(worst)[0] < best - _ACCURACY_GAP and accuracy(worst)[1] < best:
        return worst["name"]
    fewest, *_, most = sorted(cameras, key=lambda camera: camera["unknown_share"])
    return most["name"] if most["unknown_share"] > fewest["unknown_share"] + _UNKNOWN_GAP else None
