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


def decide(
    seen: Observations,
    study: Study,
    unknown: int | None = None,
    measured: tuple[int, int] | None = None,
    expected: float | None = None,
) -> Decision:
    """`seen` comes from the final tower. `unknown` is that answer's column, and `expected` is in percent."""
    seen = seen.of_target(study.rows)
    geometry = Geometry.of(seen.source, seen.labels, seen.target, seen.logits)
    accuracy = calibration.estimated_accuracy(seen.logits.argmax(axis=1), study.beliefs, geometry)
    accuracy = study.record.get("accuracy_from_labels", 100 * accuracy) / 100 if expected is None else expected / 100
    right, count = measured or (0, 0)
    accuracy = (10 * accuracy + right) / (10 + count)
    temperature = calibration.temperature(seen.logits, accuracy)
    record = {
        "temperature": temperature,
        "expected_accuracy": 100 * accuracy,
        "expected_range": [max(100 * accuracy - 15, 0), min(100 * accuracy + 10, 100)],
        "basis": "It rests on how often simpler models give the same answers.",
        "alarms": ["Simpler models disagree with most of the answers."] if accuracy < 0.5 else [],
    }
    return Decision(unknown, temperature, record)
