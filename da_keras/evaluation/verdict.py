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
ENOUGH_IMAGES = 20
_FEW_CHANGES = 1
_MOSTLY_UNKNOWN = 75
_AGAIN = "save the file, and run the same command with --labels=<that file>."


def changed(after: np.ndarray, before: np.ndarray) -> np.ndarray:
    return after.argmax(axis=1) != before.argmax(axis=1)


def percent(values: np.ndarray) -> float:
    return 100 * float(values.mean())


def unknown_share(outcome: "Outcome") -> float:
    return percent(outcome.probabilities.argmax(axis=1) == outcome.unknown)


def baseline_name(outcome: "Outcome") -> str:
    return "source-only" if outcome.baseline_name.startswith("source_only") else outcome.baseline_name


@dataclasses.dataclass(frozen=True)
class Standing:
    """The accuracy in percent, and the alarms that no labels have ruled out.

    Attributes:
        sample: the labels that it was measured on. Without any, it is the run's estimate.
        thin: whether more of the spot check would tell much more.
    """

    accuracy: float
    range: list[float]
    basis: str
    alarms: list[str]
    sample: Sample
    thin: bool

    @classmethod
    def of(cls, outcome: "Outcome", truth: Truth, spot_check: Sample) -> "Standing":
        """Labels on only a part of the target need not be typical of it, so a spot check comes before them."""
        own, images, estimate = truth.own.once(), int(truth.fair.sum()), outcome.decision
        sample = spot_check if len(spot_check.rows) and len(own.rows) < images else own
        count, correct = len(sample.rows), sample.correct(outcome.probabilities)
        alarms, unknown = list(estimate["alarms"]), unknown_share(outcome)
        if unknown > _MOSTLY_UNKNOWN:
            alarms.append(f"{unknown:.0f}% of the images fit none of the classes.")
        if not count:
            scope = f" It is for the {100 - unknown:.0f}% of images that get a class." if unknown > _FEW_CHANGES else ""
            accuracy, ends = estimate["expected_accuracy"], estimate["expected_range"]
            return cls(accuracy, ends, estimate["basis"] + scope, alarms, sample, thin=True)
        found = scoring.measure(correct)
        least, basis = found["interval"][0], f"Measured on your spot check of {count} random images."
        if sample is own:
            basis = f"Measured on the {count} distinct images whose labels came with the target."
        if sample is own and count < images:
            least = 100 * correct.sum() / images
            basis += f" The other {images - count} have none, and may differ."
        alarms = alarms if least < RED_BELOW else []
        basis += " The range is a 95% interval."
        return cls(found["accuracy"], found["interval"], basis, alarms, sample, count < min(ENOUGH_IMAGES, images // 3))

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
    if (unknown := unknown_share(outcome)) > _FEW_CHANGES:  # Each of these may have been right before.
        grounds = f"only labels can show whether the {unknown:.0f}% called unknown are so"
        return "Cannot tell", f"Adapting changed {share:.0f}% of the labels, and {grounds}."
    if convincing:
        return "Probably better", f"Adapting changed {share:.0f}% of the labels, with good support in the images."
    return "Cannot tell", f"Adapting changed {share:.0f}% of the labels, and nothing shows that they improved."


def colour(standing: Standing, answer: str, weak_camera: bool) -> str:
    if standing.is_red:
        return "red"
    return "green" if standing.range[0] >= GREEN_FROM and answer != "Worse" and not weak_camera else "amber"


def next_step(standing: Standing, answer: str, weak_camera: str | None, labels: Mapping[str, Any] | None) -> str:
    """The one thing most worth doing. `labels` is the account of `--labels`, if any were given."""
    check = f"Open label.html, label its spot check, {_AGAIN}"
    teach = f"Open label.html, label {'50 more' if labels else 'the first 50'} images, {_AGAIN}"
    if labels and not labels["another_round"]:
        teach = "Add source images like those that the model is least sure of, or try --finetune."
    if standing.thin and len(standing.sample.rows) and not standing.alarms:
        return f"These are too few labels to judge by. {check}"
    if standing.is_red:
        return f"Do not rely on this model yet. {teach}"
    if weak_camera:
        return f"Look at the pictures from {weak_camera}, the weakest camera. If they are sound, label some of them."
    if standing.accuracy < GREEN_FROM or answer == "Worse":
        return teach
    if standing.thin:
        return f"Confirm this estimate. {check}"
    if standing.range[0] < GREEN_FROM:
        return f"If the low end of this range will do, use the model. Otherwise, {teach[0].lower()}{teach[1:]}"
    return "Use the model. If mistakes are costly, pick a confidence threshold from the report's table."
