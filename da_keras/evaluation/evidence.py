"""A finished run's tables and figures."""

import dataclasses
import functools
import importlib
import platform
from pathlib import Path
from typing import Any

import numpy as np

import da_keras
from da_keras import files
from da_keras.data.collection import Collection
from da_keras.data.entry import Entry
from da_keras.data.problem import Problem
from da_keras.evaluation import scoring
from da_keras.fitting.fitted import Outcome

PREDICTION_COLUMNS = ("path", "label", "confidence")
_SPOT_CHECK_IMAGES = 50
_FEW_CHANGES = 0.01


@dataclasses.dataclass(frozen=True)
class Results:
    """Both classifiers' predictions beside the target's files. `rows` maps its entries to their distinct images."""

    outcome: Outcome
    problem: Problem
    truth: dict[str, Collection]
    about: dict[str, Any]

    @functools.cached_property
    def entries(self) -> list[Entry]:
        return [entry for camera in self.truth.values() for entry in camera.entries]

    @property
    def choice(self) -> dict[str, Any] | None:
        return self.outcome.study.record if self.about["method"] == "auto" else None

    @functools.cached_property
    def rows(self) -> np.ndarray:
        index = {entry.digest: i for i, entry in enumerate(self.problem.target.images)}
        return np.array([index[entry.digest] for entry in self.entries])

    @functools.cached_property
    def labelled(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and true classes of the entries that have a label."""
        truth = np.array([self.problem.classes.index.get(entry.label or "", -1) for entry in self.entries])
        return self.rows[truth >= 0], truth[truth >= 0]

    @functools.cached_property
    def changed(self) -> np.ndarray:
        return self.outcome.probabilities.argmax(axis=1) != self.outcome.baseline.argmax(axis=1)

    def score(self, result: np.ndarray) -> dict[str, Any] | None:
        rows, truth = self.labelled
        predicted, confidence = result.argmax(axis=1), result.max(axis=1)
        return scoring.score(truth, predicted[rows], confidence[rows]) if len(rows) else None

    def verdict(self) -> str:
        """A sentence or two for someone deciding whether to ship, of which the first words are the answer."""
        rows, truth = self.labelled
        if not self.outcome.adapted:
            reason = f" {self.choice['reason']}" if self.choice else ""
            return f"Not adapted. This is the source-only model.{reason}"
        if len(rows):
            correct = (
                result.argmax(axis=1)[rows] == truth for result in (self.outcome.probabilities, self.outcome.baseline)
            )
            summary = scoring.compare(*correct)["summary"]
            return summary[0].upper() + summary[1:]
        share, check = self.changed.mean(), "Label spot_check.csv and run evaluate on it to measure the difference."
        if share <= _FEW_CHANGES:
            return (
                f"No real change. Adapting changed {share:.1%} of the labels, so it cannot have done much either way."
            )
        if self.choice and self.choice["convincing"]:
            return (
                f"Probably better. Adapting changed {share:.0%} of the labels, with good support in the images. {check}"
            )
        return f"Cannot tell. Adapting changed {share:.0%} of the labels, and nothing shows that they improved. {check}"

    def write_tables(self, predictions_file: Path, comparison_file: Path, spot_check: Path) -> None:
        names, entries = np.array(self.problem.classes.names, object), self.entries
        labels, before = (
            names[result.argmax(axis=1)] for result in (self.outcome.probabilities, self.outcome.baseline)
        )
        confidence = self.outcome.probabilities.max(axis=1)
        by_name = sorted(zip(entries, self.rows, strict=True), key=lambda pair: pair[0].name)
        predictions = ((entry.name, labels[row], f"{confidence[row]:.6f}") for entry, row in by_name)
        files.write_csv(predictions_file, PREDICTION_COLUMNS, predictions)
        comparison = ((entry.name, entry.digest, labels[row], before[row]) for entry, row in by_name)
        files.write_csv(comparison_file, ("path", "sha256", "adapted", "source_only"), comparison)
        if not spot_check.exists():  # It may hold the user's labels by now.
            sample = np.random.default_rng(self.about["seed"]).permutation(len(entries))[:_SPOT_CHECK_IMAGES]
            files.write_csv(spot_check, ("path", "label"), ((str(entries[i].path), "") for i in sample))

    def metrics(self) -> dict[str, Any]:
        adapted, baseline = self.score(self.outcome.probabilities), self.score(self.outcome.baseline)
        libraries = {
            name: importlib.import_module(name).__version__ for name in ("tensorflow", "keras", "numpy", "PIL")
        }
        return {
            "method": self.about["method"],
            "backbone": self.about["backbone"],
            "baseline": self.outcome.baseline_name,
            "target_accuracy": adapted and adapted["accuracy"],
            "source_only_target_accuracy": baseline and baseline["accuracy"],
            "scores": {"adapted": adapted, "source_only": baseline},
            "verdict": self.verdict(),
            "changed_labels": 100 * float(self.changed.mean()),
            "mean_confidence": 100 * float(self.outcome.probabilities.max(axis=1).mean()),
            "temperature": self.outcome.decision["temperature"],
            "choice": self.choice,
            "versions": {"da_keras": da_keras.__version__, "python": platform.python_version(), **libraries},
        }
