"""The rule that turns a head's logits into the classifier's probabilities."""

import dataclasses
from typing import Any

import numpy as np
from scipy.special import softmax

from da_keras.selection import calibration
from da_keras.selection.geometry import Geometry
from da_keras.selection.observations import Observations, Study


@dataclasses.dataclass(frozen=True)
class Decision:
    """`classifier.rule` builds the same function from layers. `record` holds JSON values for the report."""

    unknown: int | None
    temperature: float
    record: dict[str, Any]

    def probabilities(self, features: np.ndarray, logits: np.ndarray) -> np.ndarray:
        return np.pad(softmax(logits / self.temperature, axis=1), ((0, 0), (0, int(self.unknown == logits.shape[1]))))


def decide(seen: Observations, study: Study, unknown: int | None = None) -> Decision:
    """`seen` comes from the final tower: its trunk's features and its head's logits. `unknown` is that answer's column."""
    seen = seen.of_target(study.rows)
    geometry = Geometry.of(seen.source, seen.labels, seen.target, seen.logits)
    accuracy = calibration.estimated_accuracy(seen.logits.argmax(axis=1), study.beliefs, geometry)
    temperature = calibration.temperature(seen.logits, accuracy)
    return Decision(unknown, temperature, {"temperature": temperature, "expected_accuracy": 100 * accuracy})
