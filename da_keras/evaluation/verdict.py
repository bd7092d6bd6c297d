"""What the report opens with: how accurate, on what grounds, whether adapting helped, and what to do next."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from da_keras.evaluation import scoring
from da_keras.evaluation.truth import Sample, Truth

if TYPE_CHECKING:
    from da_keras.fitting.fitted import Outcome

RED_BELOW = 50
GREEN_FROM = 80
_FEW_CHANGES = 1
_AGAIN = "save the file, and run the same command with --labels=<that file>."


def changed(after: np.ndarray, before: np.ndarray) -> np.ndarray:
    return after.argmax(axis=1) != before.argmax(axis=1)


def percent(values: np.ndarray) -> float:
    return 100 * float(values.mean())


def baseline_name(outcome: "Outcome") -> str:
    return "source-only" if outcome.baseline_name.startswith("source_only") else outcome.baseline_name


def best_sample(truth: Truth, spot_check: Sample) -> tuple[Sample, str]:
    """The labels that say most about the whole target, and a sentence on them. Some of its own need not be typical."""
    own, images = truth.own.once(), int(truth.fair.sum())
    count, interval = len(own.rows), "The range is a 95% interval."
    if count == images:
        return own, f"Measured on the {count} distinct images whose labels came with the target. {interval}"
    if len(spot_check.rows):
        return spot_check, f"Measured on your spot check: {len(spot_check.rows)} random images. {interval}"
    return own, (
        f"Measured on the {count} of {images} distinct images whose labels came with the target. "
        "The range is a 95% interval, which holds for the others only if these are typical."
    )


@dataclasses.dataclass(frozen=True)
class Standing:
    """The accuracy in percent, from labels if there are any, and the alarms that those have not ruled out."""

    accuracy: float
    range: list[float]
    basis: str
    measured: bool
    alarms: list[str]

    @classmethod
    def of(cls, decision: Mapping[str, Any], correct: np.ndarray, basis: str) -> "Standing":
        alarms = list(decision.get("alarms", ()))
        if not len(correct):
            expected = decision["expected_accuracy"]
            return cls(
                expected, list(decision.get("expected_range", (0, 100))), decision.get("basis", ""), False, alarms
            )
        found = scoring.measure(correct)
        cleared = found["interval"][0] >= RED_BELOW
        return cls(found["accuracy"], found["interval"], basis, True, [] if cleared else alarms)

    @property
    def is_red(self) -> bool:
        return bool(self.alarms) or self.accuracy < RED_BELOW


def verdict(outcome: "Outcome", sample: Sample, convincing: bool) -> tuple[str, str]:
    """Whether adapting helped: the answer, and its grounds."""
    name, share = baseline_name(outcome), percent(changed(outcome.probabilities, outcome.baseline))
    if not outcome.adapted:
        return "Not adapted", f"This is {'the source-only model' if name == 'source-only' else name}."
    if len(sample.rows):
        found = scoring.compare(sample.correct(outcome.probabilities), sample.correct(outcome.baseline), name)
        return found["outcome"].capitalize(), found["summary"].partition(". ")[2]
    if share <= _FEW_CHANGES:
        return "No real change", f"Adapting changed {share:.1f}% of the labels, so it cannot have done much either way."
    if convincing:
        return "Probably better", f"Adapting changed {share:.0f}% of the labels, with good support in the images."
    return "Cannot tell", f"Adapting changed {share:.0f}% of the labels, and nothing shows that they improved."


def colour(standing: Standing, answer: str, weak_camera: bool) -> str:
    if standing.is_red:
        return "red"
    return "green" if standing.range[0] >= GREEN_FROM and answer != "Worse" and not weak_camera else "amber"


def next_step(standing: Standing, answer: str, weak_camera: str | None, labels: Mapping[str, Any] | None) -> str:
    """The one thing most worth doing. `labels` is the account of `--labels`, if any were given."""
    teach = f"Open label.html, label {'50 more' if labels else 'the first 50'} images, {_AGAIN}"
    if labels and not labels["another_round"]:
        teach = "Add source images like those that the model is least sure of, or try --finetune."
    if standing.is_red:
        return f"Do not rely on this model yet. {teach}"
    if weak_camera:
        return f"Look at the pictures from {weak_camera}, which does worse than the rest. If they are sound: {teach}"
    if standing.accuracy < GREEN_FROM or answer == "Worse":
        return teach
    if not standing.measured:
        return f"Confirm this estimate. Open label.html, label its spot check, {_AGAIN}"
    if standing.range[0] < GREEN_FROM:
        return f"If the low end of this range will do, use the model. To raise it: {teach}"
    return "Use the model. If mistakes are costly, pick a confidence threshold from the report's table."
