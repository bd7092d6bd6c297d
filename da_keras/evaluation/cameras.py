"""Compares a run's targets with one another."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from da_keras.evaluation import scoring
from da_keras.evaluation.intervals import Sample
from da_keras.evaluation.truth import Truth
from da_keras.fitted import Outcome

# In points, from the best camera.
_ACCURACY_GAP, _UNKNOWN_GAP = 10, 25


def compare(outcome: Outcome, truth: Truth, sample: Sample) -> list[dict[str, Any]]:
    """A row for each camera. An image that two of them hold counts for both."""
    answers = outcome.probabilities.argmax(axis=1)

    def describe(name: str) -> dict[str, Any]:
        own = np.isin(np.arange(len(answers)), [truth.row_of[entry.digest] for entry in truth.cameras[name].entries])
        return {
            "name": name,
            "images": int(own.sum()),
            "unknown_share": scoring.percent(answers[own] == outcome.unknown),
            "expected_accuracy": None,
            "measured": scoring.measure(sample, answers, own),
        }

    return [describe(name) for name in truth.cameras]


def weakest(cameras: Sequence[Mapping[str, Any]]) -> str | None:
    """The camera that is clearly less accurate than the best one, or else one that gives far more unknown images."""
    if measured := {camera["name"]: camera["measured"] for camera in cameras if camera["measured"]}:
        name, best = (
            min(measured, key=lambda name: measured[name]["interval"][1]),
            max(found["accuracy"] for found in measured.values()),
        )
        if measured[name]["accuracy"] < best - _ACCURACY_GAP and measured[name]["interval"][1] < best:
            return name
    fewest, *_, most = sorted(cameras, key=lambda camera: camera["unknown_share"])
    is_right = most["measured"] and most["measured"]["accuracy"] >= best - _ACCURACY_GAP
    return most["name"] if most["unknown_share"] > fewest["unknown_share"] + _UNKNOWN_GAP and not is_right else None
