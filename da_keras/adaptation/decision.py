"""The rule that turns a tower's features and logits into the classifier's probabilities."""

import dataclasses

import numpy as np
from scipy.special import softmax

from da_keras.adaptation.boundary import Boundary, draw
from da_keras.adaptation.observations import Observations
from da_keras.adaptation.posterior import Posterior
from da_keras.data.problem import NO_LABEL
from da_keras.data.sampling import sample

_ROWS = 2000
_TEMPERATURES = np.geomspace(0.05, 100, 64)


@dataclasses.dataclass(frozen=True)
class Decision:
    """`classifier.rule` builds the same function from layers.

    Attributes:
        unknown: the column for that answer, or `None` if it is never given. Then there is no `boundary` either.
        temperature: divides the logits. It changes no label.
    """

    unknown: int | None
    temperature: float
    boundary: Boundary | None = None

    def probabilities(self, features: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """`unknown` is set against the best class, so that neither doubt nor the temperature makes it win."""
        scores = logits / self.temperature
        if self.boundary and (column := self.unknown) is not None:
            rival = scores.max(axis=1) + self.boundary.log_odds(features)
            scores = np.pad(scores, ((0, 0), (0, int(column == scores.shape[1]))), constant_values=-np.inf)
            scores[:, column] = np.maximum(scores[:, column], rival)
        return softmax(scores, axis=1)


def decide(
    posterior: Posterior,
    seen: Observations,
    logits: np.ndarray,
    unknown: int | None = None,
    measured: tuple[float, float] | None = None,
    seed: int = 0,
) -> Decision:
    """Draws the border to `unknown`, and sets the temperature that gives the mean confidence which answers deserve.

    Args:
        seen, logits: from the final tower, which may be fine-tuned or a student: its trunk's features, and its head's
            logits for the target.
        unknown: that answer's column.
        measured: how many answers were right in a random check, and of how many. It changes no label.
    """
    right, count = measured or (0, 0)
    # The guess counts for two checked images, as the uniform prior of Laplace's rule does.
    wanted = (right + 2 * posterior.confidence) / (count + 2)
    rows = np.flatnonzero((posterior.given == NO_LABEL) & (posterior.probabilities.argmax(axis=1) < posterior.classes))
    some = logits[rows[sample(len(rows), _ROWS, seed)]] if len(rows) else logits[:_ROWS]
    confidences = np.array([softmax(some / each, axis=1).max(axis=1).mean() for each in _TEMPERATURES])
    temperature = float(np.interp(-wanted, -confidences, _TEMPERATURES))
    return Decision(unknown, temperature, None if unknown is None else draw(posterior, seen, seed))
