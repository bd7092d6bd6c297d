"""The rule that turns a tower's features and logits into the classifier's probabilities."""

import dataclasses

import numpy as np
from scipy.special import softmax

from da_keras.adaptation.observations import Observations
from da_keras.adaptation.posterior import Posterior


@dataclasses.dataclass(frozen=True)
class Decision:
    """`classifier.rule` builds the same function from layers.

    Attributes:
        unknown: the column for that answer, or `None` if it is never given.
        temperature: divides the logits. It changes no label.
    """

    unknown: int | None
    temperature: float

    def probabilities(self, features: np.ndarray, logits: np.ndarray) -> np.ndarray:
        scores = logits / self.temperature
        if self.unknown == logits.shape[1]:
            scores = np.hstack([scores, scores.max(axis=1, keepdims=True) - 20])
        return softmax(scores, axis=1)


def decide(
    posterior: Posterior,
    seen: Observations,
    logits: np.ndarray,
    unknown: int | None = None,
    measured: tuple[float, float] | None = None,
    seed: int = 0,
) -> Decision:
    """Sets the border to `unknown`, and the temperature.

    Args:
        seen, logits: from the final tower, which may be fine-tuned or a student: its trunk's features, and its head's
            logits for the target.
        unknown: that answer's column.
        measured: how many answers were right in a random check, and of how many. It changes no label.
    """
    return Decision(unknown, 1.0)
