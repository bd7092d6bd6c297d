"""All that `metrics.json` and the report say about a run, as values that can be stored."""

import dataclasses
import importlib.metadata
import json
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import da_keras
from da_keras import files
from da_keras.data.collection import Collection
from da_keras.data.problem import Problem
from da_keras.evaluation import cameras, rounds, scoring, verdict
from da_keras.evaluation.accuracy import target_accuracy
from da_keras.evaluation.exhibits import Exhibits
from da_keras.evaluation.truth import Sample, Truth
from da_keras.evaluation.verdict import Standing, percent

if TYPE_CHECKING:
    from da_keras.fitting.fitted import Outcome

_LIBRARIES = {"tensorflow": "tensorflow", "keras": "keras", "numpy": "numpy", "PIL": "pillow"}


@dataclasses.dataclass(frozen=True)
class Evidence:
    """JSON values: what the run was asked, its figures (in percent), and what only the report shows."""

    about: dict[str, Any]
    figures: dict[str, Any]
    exhibits: dict[str, Any]

    def metrics(self) -> dict[str, Any]:
        return {**self.figures, "student": self.about.get("student")}

    def save(self, path: Path) -> None:
        files.write_text(path, json.dumps(vars(self), separators=(",", ":"), allow_nan=False))

    @classmethod
    def load(cls, path: Path) -> "Evidence":
        return cls(**json.loads(path.read_text(encoding="utf-8")))


def _spot_check(outcome: "Outcome", checked: Sample) -> dict[str, Any] | None:
    if not len(checked.rows):
        return None
    after, before = checked.correct(outcome.probabilities), checked.correct(outcome.baseline)
    return {**scoring.measure(after), "comparison": scoring.compare(after, before, verdict.baseline_name(outcome))}


def _versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(package) for name, package in _LIBRARIES.items()}
    return {"da_keras": da_keras.__version__, "python": platform.python_version(), **libraries}


def assess(
    outcome: "Outcome",
    problem: Problem,
    truth: Mapping[str, Collection],
    about: Mapping[str, Any],
    findings: Sequence[str],
    spot_check: Mapping[str, str],
) -> Evidence:
    """Sets the outcome beside every label that did not teach.

    Args:
        truth: each target's files by its name, with the labels that came with them.
        about: `source`, `target`, `method`, `backbone`, `finetune` and `seed`. Also `student` if there is one, and
            after an earlier round of labels its `metrics()["labels"]["rounds"]` as `rounds`.
        findings: sentences about the data.
        spot_check: labels of randomly drawn images, by digest.
    """
    known, record = Truth(problem, truth), outcome.study.record
    checked = known.sample(spot_check.items())
    standing = Standing.of(outcome, known, checked)
    sample = standing.sample
    choice = record if about["method"] == "auto" else None
    answer, grounds = verdict.verdict(
        outcome, sample, bool(choice and record.get("convincing")) and not standing.is_red
    )
    reason = record.get("reason", "") if choice else ""
    labels = rounds.account(outcome, known, standing, about.get("rounds", ()))
    by_camera = cameras.compare(outcome, known, sample) if len(truth) > 1 else []
    weak = cameras.weakest(by_camera) if by_camera else None
    scores, exhibits = target_accuracy(outcome, problem, truth), Exhibits(outcome, known, sample)
    figures = {
        "method": about["method"],
        "backbone": about["backbone"],
        "baseline": outcome.baseline_name,
        "target_accuracy": scores["adapted"] and scores["adapted"]["accuracy"],
        "source_only_target_accuracy": scores["source_only"] and scores["source_only"]["accuracy"],
        "scores": scores,
        "not_scored": known.left_out(),
        "verdict": f"{answer}. {grounds} {'' if outcome.adapted else reason}".strip(),
        "colour": verdict.colour(standing, answer, weak is not None),
        "accuracy_range": standing.range,
        "measured": bool(len(sample.rows)),
        "basis": standing.basis,
        "alarms": standing.alarms,
        "next_step": verdict.next_step(standing, answer, weak, labels),
        "expected_accuracy": outcome.decision["expected_accuracy"],
        "expected_range": outcome.decision["expected_range"],
        "spot_check": _spot_check(outcome, checked),
        "changed_labels": percent(verdict.changed(outcome.probabilities, outcome.baseline)),
        "mean_confidence": percent(outcome.probabilities.max(axis=1)),
        "unknown_share": verdict.unknown_share(outcome),
        "thresholds": exhibits.thresholds(),
        "labels": labels,
        "cameras": by_camera,
        "weak_camera": weak,
        "temperature": outcome.decision["temperature"],
        "choice": choice,
        "versions": _versions(),
    }
    shown = {
        "accuracy": standing.accuracy,
        "answer": answer,
        "grounds": grounds,
        "reason": reason,
        "names_weight": record.get("names_weight"),
        "baseline": verdict.baseline_name(outcome),
        "stand_in": outcome.seen.stand_in,
        "says_unknown": outcome.unknown is not None,
        "images": len(known.entries),
        "skipped": sum(len(camera.skipped) for camera in truth.values()),
        "findings": findings,
        "galleries": exhibits.galleries(),
        "unknown_groups": exhibits.unknown_groups(),
        "classes": exhibits.classes(),
        "confusion": exhibits.confusion(),
        "views": exhibits.views(),
        "curves": exhibits.curves(),
    }
    # Through JSON, so that what is used at once equals what is loaded later.
    return Evidence(*json.loads(json.dumps([about, figures, shown], default=lambda value: np.asarray(value).tolist())))
