"""What selection is shown, and what it concludes."""

import dataclasses
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Observations:
    """Both domains as one trunk sees them. The rows are in no particular order.

    Attributes:
        source, target: features `[N, D]`.
        labels: the source's class indices. Every class has at least one row.
        logits: a classifier's, for the target, `[N, classes]`.
        given: for each target row the class index that `--labels` gave it, or `NO_LABEL` or `NO_CLASS`.
        origins, cameras: which source each source row is from, and which target each target row.
        names: the class names' embeddings `[classes, D]`, if these features have a text tower.
        stand_in: whether there is no source, and `source` holds the target images that match the names best.
        blanks: the features of blank frames and noise.
        seed: for any random draw.
    """

    source: np.ndarray
    labels: np.ndarray
    target: np.ndarray
    logits: np.ndarray
    given: np.ndarray
    origins: np.ndarray
    cameras: np.ndarray
    names: np.ndarray | None = None
    stand_in: bool = False
    blanks: np.ndarray | None = None
    seed: int = 0

    def of_target(self, rows: np.ndarray) -> "Observations":
        """The same, with these rows of the target only."""
        parts = {name: getattr(self, name)[rows] for name in ("target", "logits", "given", "cameras")}
        return dataclasses.replace(self, **parts)


@dataclasses.dataclass(frozen=True)
class Study:
    """Conclusions about the target.

    Attributes:
        rows: the target rows that were studied: all, or a sample of a very large target.
        beliefs: their class probabilities.
        known: whether each seems to be of one of the classes. The others are kept out of training.
        adapt: whether the beliefs are better evidence than the baseline.
        record: JSON values that tell the report what led to them.
    """

    rows: np.ndarray
    beliefs: np.ndarray
    known: np.ndarray
    adapt: bool
    record: dict[str, Any]
