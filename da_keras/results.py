"""A finished run's tables and figures."""

import dataclasses
import functools
import importlib
import platform
from pathlib import Path
from typing import Any

import numpy as np

import da_keras
from da_keras import files, scoring
from da_keras.data.classes import Classes
from da_keras.data.domain import Domain
from da_keras.experiment import Result
from da_keras.methods.task import Task
from da_keras.training.run_directory import FORMAT_VERSION

PREDICTION_COLUMNS = ("path", "label", "confidence")
COMPARISON = "comparison.csv"
SPOT_CHECK = "spot_check.csv"
_SPOT_CHECK_IMAGES = 50
_FEW_CHANGES = 0.01


@dataclasses.dataclass(frozen=True)
class Results:
    """Both classifiers' predictions beside the target's files. `rows` maps its entries to their distinct images."""

    task: Task
    classes: Classes
    target: Domain
    baseline: Result
    adapted: Result

    @functools.cached_property
    def rows(self) -> np.ndarray:
        index = {entry.digest: i for i, entry in enumerate(self.target.unlabelled)}
        return np.array([index[entry.digest] for entry in self.target.entries])

    @functools.cached_property
    def labelled(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and true classes of the entries that have a label."""
        truth = np.array([self.classes.index.get(entry.label or "", -1) for entry in self.target.entries])
        return self.rows[truth >= 0], truth[truth >= 0]

    @functools.cached_property
    def changed(self) -> np.ndarray:
        return self.adapted.probabilities.argmax(axis=1) != self.baseline.probabilities.argmax(axis=1)

    @property
    def is_adapted(self) -> bool:
        return self.adapted.tower.head is not self.baseline.tower.head

    @property
    def baseline_name(self) -> str:
        return "source_only on the frozen tower" if self.task.frozen else "source_only"

    def score(self, result: Result) -> dict[str, Any] | None:
        rows, truth = self.labelled
        predicted, confidence = result.probabilities.argmax(axis=1), result.probabilities.max(axis=1)
        return scoring.score(truth, predicted[rows], confidence[rows]) if len(rows) else None

    def verdict(self) -> str:
        """A sentence or two for someone deciding whether to ship, of which the first words are the answer."""
        rows, truth = self.labelled
        if not self.is_adapted:
            reason = f" {self.adapted.tower.choice['reason']}" if self.adapted.tower.choice else ""
            return f"Not adapted. This is the source-only model.{reason}"
        if len(rows):
            correct = (result.probabilities.argmax(axis=1)[rows] == truth for result in (self.adapted, self.baseline))
            summary = scoring.compare(*correct)["summary"]
            return summary[0].upper() + summary[1:]
        share, check = self.changed.mean(), f"Label {SPOT_CHECK} and run evaluate on it to measure the difference."
        if share <= _FEW_CHANGES:
            return (
                f"No real change. Adapting changed {share:.1%} of the labels, so it cannot have done much either way."
            )
        if self.adapted.tower.choice and self.adapted.tower.choice["convincing"]:
            return (
                f"Probably better. Adapting changed {share:.0%} of the labels, with good support in the images. {check}"
            )
        return f"Cannot tell. Adapting changed {share:.0%} of the labels, and nothing shows that they improved. {check}"

    def write_tables(self, folder: Path) -> None:
        names, entries = np.array(self.classes.names, object), self.target.entries
        labels, before = (names[result.probabilities.argmax(axis=1)] for result in (self.adapted, self.baseline))
        confidence = self.adapted.probabilities.max(axis=1)
        by_name = sorted(zip(entries, self.rows, strict=True), key=lambda pair: pair[0].name)
        predictions = ((entry.name, labels[row], f"{confidence[row]:.6f}") for entry, row in by_name)
        files.write_csv(folder / "predictions.csv", PREDICTION_COLUMNS, predictions)
        comparison = ((entry.name, entry.digest, labels[row], before[row]) for entry, row in by_name)
        files.write_csv(folder / COMPARISON, ("path", "sha256", "adapted", "source_only"), comparison)
        if not (folder / SPOT_CHECK).exists():  # It may hold the user's labels by now.
            sample = np.random.default_rng(self.task.config.seed).permutation(len(entries))[:_SPOT_CHECK_IMAGES]
            files.write_csv(folder / SPOT_CHECK, ("path", "label"), ((str(entries[i].path), "") for i in sample))

    def metrics(self, data_hashes: dict[str, Any]) -> dict[str, Any]:
        adapted, baseline = self.score(self.adapted), self.score(self.baseline)
        libraries = {
            name: importlib.import_module(name).__version__ for name in ("tensorflow", "keras", "numpy", "PIL")
        }
        return {
            "format_version": FORMAT_VERSION,
            "method": self.task.config.method,
            "backbone": self.task.config.backbone,
            "baseline": self.baseline_name,
            "target_accuracy": adapted and adapted["accuracy"],
            "source_only_target_accuracy": baseline and baseline["accuracy"],
            "scores": {"adapted": adapted, "source_only": baseline},
            "verdict": self.verdict(),
            "changed_labels": 100 * float(self.changed.mean()),
            "mean_confidence": 100 * float(self.adapted.probabilities.max(axis=1).mean()),
            "temperature": self.adapted.temperature,
            "choice": self.adapted.tower.choice,
            "versions": {"da_keras": da_keras.__version__, "python": platform.python_version(), **libraries},
            "data_hashes": data_hashes,
        }
