"""Decides what to believe about the target: the baseline, or an average over self-training's starts."""

import dataclasses
from typing import Any

import numpy as np
from scipy.special import softmax

from da_keras.selection import candidates, collapse, names, shift
from da_keras.selection.candidates import Recipe
from da_keras.selection.geometry import Geometry, class_means, sample_by_class
from da_keras.selection.observations import Observations

_SOURCE_ROWS = 4000
_LEAST_CHANCE = 0.007
_REASONS = {
    "familiar": "The new images look like the labelled ones, so the classifier was left as it was.",
    "unsettled": "Attempts to sort the new images from different starting points disagreed, and none found clear "
    "classes. The classifier was left as it was, since a change would have been a guess.",
    "offset": "The new images differ so much as a whole that the classifier put nearly all in one class. "
    "That was corrected from the labelled images, but the result is uncertain.",
    "absent": "The images seem to show only a few of the classes, which is too little to learn the others from. "
    "They were labelled by the class names alone.",
    "evened": "Attempts to sort the images from different starting points disagreed. They were labelled by the class "
    "names, allowing for names that suit every image a little better than others.",
    "agreed": "The new images were sorted into the classes from several starting points, and the results agreed.",
    "clear": "Attempts to sort the new images from different starting points disagreed, so those that found the "
    "clearest classes counted most.",
}


@dataclasses.dataclass(frozen=True)
class Rules:
    """The settings of `auto`. They are the same for every data set; only the ablation varies them.

    Attributes:
        familiar: the `shift.familiarity` from which the target counts as not shifted.
        overshoot: the `collapse.overshoot` from which a camera's lean toward one class counts as an offset.
        coverage: the least `names.coverage` for stand-ins to be trusted. Those of absent classes are all false.
        agreement: the share of images on which each start must agree with the one that trusts the baseline most.
        clarity: or else, the multiple of `_chance_resemblance` that some start must reach.
        loyalty, names: the weights of the baseline's and the names' logits in every round of self-training.
        sure: the doubt at which the baseline's vote equals that of all starts. A surer one has little to gain.
    """

    recipe: Recipe = dataclasses.field(default_factory=Recipe)
    familiar: float = 0.75
    overshoot: float = 1.5
    coverage: float = 0.4
    agreement: float = 0.85
    clarity: float = 3.0
    loyalty: float = 0.15
    names: float = 0.3
    sure: float = 0.02


@dataclasses.dataclass(frozen=True)
class Choice:
    """Class probabilities for the target, whether they are to be taught, and for the report what led to them."""

    beliefs: np.ndarray
    adapt: bool
    record: dict[str, Any]


def _starts(logits: np.ndarray, cameras: np.ndarray) -> list[np.ndarray]:
    """The baseline's lean toward some classes may be real, or come from an offset, so the starts span both views.

    They are its labels, its doubts too, its logits without their lean, and nothing but the source's class means.
    """
    return [4 * logits, logits / 2, (logits - class_means(logits, cameras)[cameras]) / 2, np.zeros_like(logits)]


def _chance_resemblance(geometry: Geometry, doubt: float, recipe: Recipe) -> float:
    """What self-training finds in the target's mirror image, which is as spread out but has no class in its place."""
    mirror = dataclasses.replace(geometry, target=-geometry.target)
    nothing = np.zeros((len(mirror.target), len(mirror.shares)), np.float32)
    (result,) = candidates.label(mirror, [nothing], nothing, nothing, doubt, recipe)
    return mirror.resemblance(result.argmax(axis=1)) + _LEAST_CHANCE


def _is_convincing(geometry: Geometry, before: np.ndarray, after: np.ndarray, agreement: float) -> bool:
    """Whether the new labels are very likely better than the old.

    The starts must agree closely, and neighbours must agree more than before. The usual way to lose is a whole cluster
    that takes one wrong label, so many classes' worth of images are needed for that to weigh little.
    """
    links = geometry.graph.tocoo()
    was, now = (links.data[x[links.row] == x[links.col]].sum() / (links.data.sum() + 1e-9) for x in (before, after))
    counts = np.bincount(after, minlength=len(geometry.shares))
    return bool(agreement >= 0.9 and now >= was + 0.02 and len(after) >= 100 and np.quantile(counts, 0.25) >= 5)


def choose(seen: Observations, geometry: Geometry, rules: Rules) -> Choice:
    record: dict[str, Any] = {"convincing": False}

    def conclude(outcome: str, beliefs: np.ndarray | None = None) -> Choice:
        found = {**record, "outcome": outcome, "reason": _REASONS[outcome]}
        return Choice(softmax(seen.logits, axis=1) if beliefs is None else beliefs, beliefs is not None, found)

    if seen.stand_in:
        baseline, collapsed = names.evened(seen.logits), False
        if names.coverage(seen.logits) < rules.coverage:
            return conclude("absent")
    else:
        baseline, collapsed = collapse.undone(seen, rules.overshoot)
        if not collapsed and shift.familiarity(geometry, seen.seed) >= rules.familiar:
            return conclude("familiar")
    weight, named = 0.0, np.zeros_like(baseline)
    if seen.names is not None and not seen.stand_in and rules.names:
        rows = sample_by_class(seen.labels, _SOURCE_ROWS, seen.seed)
        weight = names.weight(seen.source[rows], seen.labels[rows], seen.names)
        named = weight * names.logits(seen.target, seen.names)
    logits, before = baseline + named, softmax(baseline, axis=1)
    doubt = max(1 - float(before.max(axis=1).mean()), 1e-3)
    prior = rules.loyalty * baseline + rules.names * (baseline if seen.stand_in else named)
    results = candidates.label(geometry, _starts(logits, geometry.cameras), logits, prior, doubt, rules.recipe)
    labels = np.array([result.argmax(axis=1) for result in results])
    resemblances = np.array([geometry.resemblance(each) for each in labels])
    record["agreement"] = agreement = float(np.mean(labels == labels[0], axis=1).min())
    agreed = agreement >= rules.agreement
    if not agreed and resemblances.max() < rules.clarity * _chance_resemblance(geometry, doubt, rules.recipe):
        if collapsed or seen.stand_in:
            return conclude("offset" if collapsed else "evened", before)
        return conclude("unsettled")
    average = np.average(results, axis=0, weights=resemblances + 1e-6)
    beliefs = ((doubt * average + rules.sure * before) / (doubt + rules.sure)).astype(np.float32)
    if weight:
        record["names_weight"] = weight
    if collapsed:
        return conclude("offset", beliefs)
    if not seen.stand_in:  # Stand-ins agree with the names that chose them, right or wrong.
        record["convincing"] = _is_convincing(geometry, seen.logits.argmax(axis=1), beliefs.argmax(axis=1), agreement)
    return conclude("agreed" if agreed else "clear", beliefs)


def infer(seen: Observations) -> Choice:
    return choose(seen, Geometry.of(seen), Rules())
