"""The rule that turns a tower's features and logits into the classifier's probabilities."""

import dataclasses
from typing import Any

import numpy as np
from scipy.special import softmax

from da_keras.data.problem import NO_LABEL
from da_keras.selection import boundary, calibration, expectation
from da_keras.selection.boundary import Boundary
from da_keras.selection.observations import Observations, Study


@dataclasses.dataclass(frozen=True)
class Decision:
    """`classifier.rule` builds the same function from layers.

    Attributes:
        unknown: the column for that answer, or `None` if it is never given. Then there is no `boundary` either.
        temperature: divides the logits.
        record: JSON values for the report.
    """

    unknown: int | None
    temperature: float
    record: dict[str, Any]
    boundary: Boundary | None = None

    def probabilities(self, features: np.ndarray, logits: np.ndarray) -> np.ndarray:
        return _probabilities(logits / self.temperature, self.unknown, _log_odds(self.boundary, features))


def _log_odds(border: Boundary | None, features: np.ndarray) -> np.ndarray:
    return border.log_odds(features) if border else np.full(len(features), -np.inf, np.float32)


def _probabilities(scores: np.ndarray, unknown: int | None, log_odds: np.ndarray) -> np.ndarray:
    """`unknown` is set against the best class, so neither doubt between classes nor the temperature makes it win."""
    if unknown is not None:
        scores = np.pad(scores, ((0, 0), (0, int(unknown == scores.shape[1]))), constant_values=-np.inf)
        scores[:, unknown] = np.maximum(scores[:, unknown], scores.max(axis=1) + log_odds)
    return softmax(scores, axis=1)


def decide(
    seen: Observations,
    study: Study,
    unknown: int | None = None,
    measured: tuple[int, int] | None = None,
    expected: float | None = None,
) -> Decision:
    """Sets the border to `unknown`, and makes the mean confidence on the target its expected accuracy.

    Args:
        seen: from the final tower: its trunk's features and its head's logits.
        unknown: that answer's column.
        measured: how many answers were right in a random check, and of how many. It changes no label.
        expected: an accuracy in percent, to use in place of the estimate.
    """
    seen = seen.of_target(study.rows)
    border = None if unknown is None else boundary.draw(seen, study.known)
    log_odds = _log_odds(border, seen.target)
    rows = np.flatnonzero(log_odds < 0) if (log_odds < 0).any() else np.arange(len(log_odds))
    if expected is None:
        agreed = study.record.get("outcome") == "agreed"
        estimate = expectation.estimate(seen.of_target(rows), study.beliefs[rows], agreed)
    else:
        estimate = expectation.inherited(expected / 100)
    taught = seen.given != NO_LABEL
    if expected is None and "accuracy_from_labels" in study.record:
        estimate = estimate.with_labels(study.record["accuracy_from_labels"] / 100, int(taught.sum()))
    if measured and measured[1]:
        estimate = estimate.with_check(*measured)
    rows = rows if taught[rows].all() else rows[~taught[rows]]
    temperature = calibration.temperature(
        lambda divisor: _probabilities(seen.logits[rows] / divisor, unknown, log_odds[rows]), estimate.accuracy
    )
    return Decision(unknown, temperature, {"temperature": temperature, **estimate.record()}, border)
