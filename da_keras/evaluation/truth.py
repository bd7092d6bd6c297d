"""Lays a target's own labels and its spot check beside its rows, and leaves out those that cannot be evidence."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from da_keras.data.collection import Collection
from da_keras.data.entry import Entry
from da_keras.data.problem import NO_LABEL, Problem
from da_keras.data.unknown import UNKNOWN, unknown_column


class Sample(NamedTuple):
    """Target rows and their true columns. `unknown` has its column here even if the classifier lacks it."""

    rows: np.ndarray
    labels: np.ndarray

    def once(self) -> "Sample":
        """A copy of an image is no more evidence than the image."""
        rows, first = np.unique(self.rows, return_index=True)
        return Sample(rows, self.labels[first])

    def within(self, rows: np.ndarray) -> "Sample":
        kept = np.isin(self.rows, rows)
        return Sample(self.rows[kept], self.labels[kept])

    def correct(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities[self.rows].argmax(axis=1) == self.labels


@dataclasses.dataclass(frozen=True)
class Truth:
    """A problem's target, with each camera's files as they came."""

    problem: Problem
    cameras: Mapping[str, Collection]

    @functools.cached_property
    def row_of(self) -> dict[str, int]:
        """By digest. Copies of an image share a row."""
        return {entry.digest: row for row, entry in enumerate(self.problem.target.images)}

    @functools.cached_property
    def entries(self) -> list[Entry]:
        return [entry for camera in self.cameras.values() for entry in camera.entries]

    @functools.cached_property
    def taught(self) -> np.ndarray:
        return self.problem.target.labels != NO_LABEL

    @functools.cached_property
    def in_source(self) -> np.ndarray:
        """Rows whose label the model learnt from the source. A target that is all source is scored as it is."""
        source = {entry.digest for entry in self.problem.source.images}
        shared = np.array([digest in source for digest in self.row_of])
        return shared & ~(shared | self.taught).all()

    @functools.cached_property
    def fair(self) -> np.ndarray:
        """Whether each row may be scored."""
        return ~self.taught & ~self.in_source

    def sample(self, labels: Iterable[tuple[str, str | None]]) -> Sample:
        """Those pairs of digest and label that may be scored."""
        columns = {UNKNOWN: unknown_column(self.problem.classes.names), **self.problem.classes.index}
        pairs = [(self.row_of[d], columns[label]) for d, label in labels if label in columns and d in self.row_of]
        return Sample(*np.array(pairs, int).reshape(-1, 2).T).within(np.flatnonzero(self.fair))

    @functools.cached_property
    def own(self) -> Sample:
        """The labels that came with the target, one for each file."""
        return self.sample((entry.digest, entry.label) for entry in self.entries)

    def left_out(self) -> dict[str, int]:
        """How many files are not scored, by the first reason that applies."""
        rows = np.array([self.row_of[entry.digest] for entry in self.entries])
        taught, fair = int(self.taught[rows].sum()), int(self.fair[rows].sum())
        return {"taught": taught, "in_source": len(rows) - fair - taught, "no_label": fair - len(self.own.rows)}
