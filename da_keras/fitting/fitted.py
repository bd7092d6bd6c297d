"""What fitting returns."""

import dataclasses
from typing import Any

import numpy as np

from da_keras.selection.decision import Decision
from da_keras.selection.observations import Observations, Study
from da_keras.training.tower import Tower


@dataclasses.dataclass(frozen=True)
class Views:
    """A sample of each domain's rows, and its fc7 (the source's rows first) before and after adapting."""

    source_rows: np.ndarray
    target_rows: np.ndarray
    before: np.ndarray
    after: np.ndarray


@dataclasses.dataclass(frozen=True)
class Outcome:
    """All that is known about the target after fitting, as plain values. Its rows are those of `Problem.target`.

    Attributes:
        seen: the final trunk's features, and the final head's logits.
        probabilities: the classifier's.
        unknown: their column for that answer, if it can be given. See `data.unknown`.
        baseline, baseline_name: the probabilities of the model that it is compared with, and what that is.
        adapted: whether the target's images had a part in the classifier's weights.
        decision: the record of the decision rule.
        histories: by stage and then by loss term, the value at each step.
        before_labels: the classifier's probabilities without `--labels`, if it was given any.
    """

    seen: Observations
    study: Study
    probabilities: np.ndarray
    unknown: int | None
    baseline: np.ndarray
    baseline_name: str
    adapted: bool
    decision: dict[str, Any]
    views: Views
    histories: dict[str, dict[str, np.ndarray]]
    before_labels: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class Fitted:
    tower: Tower
    decision: Decision
    outcome: Outcome
