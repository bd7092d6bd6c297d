"""The label for an image of none of the classes, and its column in a classifier's output."""

from collections.abc import Sequence

import numpy as np

UNKNOWN = "unknown"


def unknown_column(names: Sequence[str]) -> int:
    """That of the class which has this name already, or else a new one after the classes."""
    return next((i for i, name in enumerate(names) if name.casefold() == UNKNOWN), len(names))


def output_names(names: Sequence[str], columns: int) -> list[str]:
    """A name for each column of probabilities."""
    return [*names, UNKNOWN][:columns]


def known(probabilities: np.ndarray, column: int | None) -> np.ndarray:
    """From 0 to 1, along the last axis. A classifier that never answers `unknown` has no such column, and gives 1."""
    return np.ones(probabilities.shape[:-1]) if column is None else 1 - probabilities[..., column]
