"""The report's tables, galleries and plotted values. Only counts cover the whole target; pictures are samples."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from da_keras.data.problem import NO_CLASS
from da_keras.data.sampling import sample
from da_keras.data.unknown import UNKNOWN, unknown_column
from da_keras.evaluation import scoring
from da_keras.evaluation.thumbnails import thumbnail
from da_keras.evaluation.truth import Sample, Truth
from da_keras.evaluation.verdict import changed, percent
from da_keras.selection import grouping, novelty

if TYPE_CHECKING:
    from da_keras.fitting.fitted import Outcome

_THRESHOLDS = (0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_THUMBNAILS = 16
_GROUPS = 6
_GROUP_THUMBNAILS = 8
_COMPONENTS = 30
_CURVE_POINTS = 100


def _components(features: np.ndarray) -> list[list[int]]:
    """The main components in whole numbers, which is all that t-SNE needs and is small to store."""
    if not len(features):
        return []
    centred = np.float64(features) - features.mean(axis=0)
    variances, directions = np.linalg.eigh(centred @ centred.T)
    points = (directions * np.sqrt(variances.clip(0)))[:, -_COMPONENTS:]
    return np.rint(points * 999 / max(np.abs(points).max(), 1e-6)).astype(int).tolist()


@dataclasses.dataclass(frozen=True)
class Exhibits:
    """Each public method gives JSON values. `labelled` is the sample that accuracies are measured on."""

    outcome: "Outcome"
    truth: Truth
    labelled: Sample

    @functools.cached_property
    def _names(self) -> list[str]:
        return [*self.truth.problem.classes.names, UNKNOWN]

    @functools.cached_property
    def _answers(self) -> np.ndarray:
        return self.outcome.probabilities.argmax(axis=1)

    def thresholds(self) -> list[dict[str, Any]]:
        """For each least confidence, the share of images that get a class, and how many of those are right."""
        confidence, classed = self.outcome.probabilities.max(axis=1), self._answers != self.outcome.unknown

        def row(threshold: float) -> dict[str, Any]:
            answered = classed & (confidence >= threshold)
            correct = self.labelled.within(np.flatnonzero(answered)).correct(self.outcome.probabilities)
            return {
                "confidence": threshold,
                "answered": percent(answered),
                "expected_accuracy": percent(confidence[answered]) if answered.any() else None,
                "measured": scoring.measure(correct) if len(correct) else None,
            }

        return [row(threshold) for threshold in _THRESHOLDS]

    def _card(self, row: int, label: int | None = None, was: int | None = None) -> dict[str, Any]:
        entry = self.truth.problem.target.images[row]
        return {
            "image": thumbnail(entry),
            "name": entry.name,
            "label": self._names[self._answers[row] if label is None else label],
            "was": None if was is None else self._names[was],
            "confidence": 100 * float(self.outcome.probabilities[row].max()) if label is None else None,
        }

    def _cards(self, rows: Iterable[int]) -> list[dict[str, Any]]:
        return [self._card(row) for row in rows]

    def _changes(self, before: np.ndarray | None) -> list[dict[str, Any]]:
        if before is None:
            return []
        rows = np.flatnonzero(changed(self.outcome.probabilities, before) & ~self.truth.taught)
        return [self._card(row, was=before[row].argmax()) for row in rows[sample(len(rows), _THUMBNAILS)]]

    def _doubtful(self) -> list[dict[str, Any]]:
        def column(label: int) -> int:
            return unknown_column(self.truth.problem.classes.names) if label == NO_CLASS else label

        found = self.outcome.study.record.get("doubtful", ())
        return [self._card(each["row"], column(each["likely"]), column(each["given"])) for each in found]

    def galleries(self) -> dict[str, list[dict[str, Any]]]:
        seen, classed = self.outcome.seen, np.flatnonzero(self._answers != self.outcome.unknown)

        def least(values: np.ndarray) -> list[dict[str, Any]]:
            return self._cards(classed[np.argsort(values[classed], kind="stable")[:_THUMBNAILS]])

        return {
            "changed": self._changes(self.outcome.baseline),
            "changed_by_labels": self._changes(self.outcome.before_labels),
            "doubtful": self._doubtful(),
            "unsure": least(self.outcome.probabilities.max(axis=1)),
            "unlike": least(novelty.likeness(seen.source, seen.target, seen.labels)),
        }

    def unknown_groups(self) -> list[dict[str, Any]]:
        rows = np.flatnonzero(self._answers == self.outcome.unknown)
        groups = (
            [rows[group] for group in grouping.groups(self.outcome.seen.target[rows], _GROUPS)] if len(rows) else []
        )
        return [{"images": len(group), "cards": self._cards(group[:_GROUP_THUMBNAILS])} for group in groups]

    def classes(self) -> list[dict[str, Any]]:
        """Each class's share of the source and of both models' answers, and both models' accuracy on it."""
        predicted = self.outcome.baseline.argmax(axis=1), self._answers
        shares = [
            np.bincount(x, minlength=len(self._names)) * 100 / len(x) for x in (self.outcome.seen.labels, *predicted)
        ]
        rows, truth = self.labelled
        scores = [scoring.per_class(truth, labels[rows]) for labels in predicted]
        return [
            {
                "name": name,
                "shares": [float(share[c]) for share in shares],
                "images": scores[0][c][0] if c in scores[0] else 0,
                "accuracies": [score[c][1] if c in score else None for score in scores],
            }
            for c, name in enumerate(self._names)
            if c < self.outcome.probabilities.shape[1] or c in truth
        ]

    def confusion(self) -> list[list[int]]:
        """The cells that are not empty, as true class, answer and count."""
        pairs = np.stack([self.labelled.labels, self._answers[self.labelled.rows]], axis=1)
        return np.column_stack(np.unique(pairs, axis=0, return_counts=True)).tolist()

    def views(self) -> dict[str, Any]:
        outcome, views = self.outcome, self.outcome.views

        def panel(features: np.ndarray, probabilities: np.ndarray) -> dict[str, Any]:
            classes = outcome.seen.labels[views.source_rows], probabilities[views.target_rows].argmax(axis=1)
            return {"points": _components(features), "classes": np.concatenate(classes).tolist()}

        panels = {"Before": panel(views.before, outcome.baseline)} if len(views.before) else {}
        if outcome.adapted or not panels:
            panels["Final"] = panel(views.after, outcome.probabilities)
        return {"sources": len(views.source_rows), "targets": len(views.target_rows), "panels": panels}

    def curves(self) -> dict[str, Any] | None:
        """The last stage's logged values as pairs of step and mean over a short run of steps."""

        def curve(values: np.ndarray) -> list[list[float]]:
            chunks = np.array_split(np.arange(len(values)), min(_CURVE_POINTS, len(values)))
            return [[int(chunk[-1]) + 1, float(values[chunk].mean())] for chunk in chunks]

        for stage, history in reversed(self.outcome.histories.items()):
            if terms := {name: curve(values) for name, values in history.items() if len(values)}:
                return {"stage": stage, "terms": terms}
        return None
