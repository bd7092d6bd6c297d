"""Chooses between source-only and candidates with different beliefs about the target's class shares."""

import dataclasses
from typing import Any

import numpy as np
from scipy.special import entr, softmax

from da_keras.selection import candidates, names, novelty
from da_keras.selection.candidates import Recipe
from da_keras.selection.geometry import Geometry
from da_keras.selection.observations import Observations

_DESCRIPTIONS = {
    "source_only": "Source only: no adaptation",
    "unknown_shares": "Some classes may be rare or absent",
    "source_shares": "Class shares are like the source's",
    "equal_shares": "Class shares are about equal",
}
_CONVINCING_AGREEMENT = 0.75
_FIT_UNIT = 0.04
_CAUTIOUS = Recipe(balance=0, source_weight=10.0, sharpness=4, loyalty=0.2, rounds=1, smoothing=0.3)
_BOLD = Recipe(balance=0.7, source_weight=0.3, sharpness=2, loyalty=0.1, rounds=10, smoothing=0.4, scale=12)


@dataclasses.dataclass(frozen=True)
class Rules:
    """The settings of `auto`. They are the same for every data set; only the ablation varies them.

    Attributes:
        cautious: the recipe that assumes nothing about the shares.
        bold: the recipe that pulls the shares toward the source's, or toward equal ones.
        familiar: the `novelty.familiarity` from which the target counts as not shifted.
        needed_fit: the least `_fit` of a labelling with enforced shares, relative to the cautious one's, for those
            shares to be believed.
        caution: scales the votes that source-only and the cautious candidate keep beside believed ones.
        images_per_class: the least target images per class for that test to mean anything.
        least_images, least_per_class: below these, in all and per class that is present, source-only stays.
        lead: by which source-only must favour a cluster's label for the cautious candidate to unify it.
        least_correlation: the `Geometry.correlation` that the cautious candidate's labels need to stand alone.
    """

    cautious: Recipe = _CAUTIOUS
    bold: Recipe = _BOLD
    familiar: float = 0.75
    needed_fit: float = 0.86
    caution: float = 0.8
    images_per_class: int = 5
    least_images: int = 20
    least_per_class: float = 3.0
    lead: float = 2.0
    least_correlation: float = 0.135


@dataclasses.dataclass(frozen=True)
class Choice:
    """The outcome: class probabilities for the target's first rows, and for the report what led to them."""

    beliefs: np.ndarray
    adapt: bool
    record: dict[str, Any]


def _fit(geometry: Geometry, beliefs: np.ndarray) -> float:
    """The mean cosine between a target image and the source's mean of the class that it was given."""
    labels = beliefs.argmax(axis=1)
    return float(np.take_along_axis(geometry.cosines(labels), labels[:, None], axis=1).mean())


def _neighbour_agreement(geometry: Geometry, labels: np.ndarray) -> float:
    links = geometry.graph.tocoo()
    return float(links.data[labels[links.row] == labels[links.col]].sum() / max(links.data.sum(), 1e-9))


def _effective_classes(labels: np.ndarray) -> float:
    return float(np.exp(entr(np.bincount(labels) / len(labels)).sum()))


def _without_close_calls(beliefs: np.ndarray, source_only: np.ndarray, lead: float) -> np.ndarray:
    """Goes back to source-only in each group of one label to which it does not give that label by a clear lead.

    Giving a whole cluster to one of two likely classes would win or lose all its images at once.
    """
    labels = beliefs.argmax(axis=1)
    votes = np.zeros((beliefs.shape[1],) * 2)
    np.add.at(votes, labels, source_only)
    close = votes.diagonal() < lead * (votes - np.diag(votes.diagonal())).max(axis=1)
    return np.where(close[labels, None], source_only, beliefs)


def _without_shares(
    geometry: Geometry, rules: Rules, cautious: np.ndarray, reason: str
) -> tuple[dict[str, float], str]:
    """The votes when no class shares are believed.

    After a shift that hides the classes, source-only gives whatever it cannot place to one of them. That looks like a
    dominant class, and the cautious candidate would give it the rest too.
    """
    if geometry.correlation(cautious.argmax(axis=1)) >= rules.least_correlation:
        return {"unknown_shares": 1}, reason
    return {"source_only": 1}, f"{reason} Its classes are too faint to correct labels without known shares."


def _decide(geometry: Geometry, rules: Rules, options: dict[str, np.ndarray]) -> tuple[dict[str, float], str]:
    """Adds the candidates worth making to `options`, and returns their votes and the reason."""
    images, classes = geometry.logits.shape
    if images < rules.least_images:
        return {"source_only": 1}, f"{images} target images are too few to learn from."
    if (familiarity := novelty.familiarity(geometry)) >= rules.familiar:
        return {"source_only": 1}, (
            f"The target's images lie about as close to the source as its own do (familiarity {familiarity:.2f} of 1), "
            "so the source's labels are better evidence than any guess about the target."
        )
    shifted = f"The target is shifted (familiarity {familiarity:.2f} of 1)."
    equal = np.full(classes, 1 / classes)
    cautious = candidates.label(geometry, equal, rules.cautious)
    options["unknown_shares"] = _without_close_calls(cautious, options["source_only"], rules.lead)
    if images < rules.least_per_class * _effective_classes(cautious.argmax(axis=1)):
        return {"source_only": 1}, f"{shifted} It has too few images of each class for them to correct one another."
    if images < rules.images_per_class * classes:
        reason = f"{shifted} It is too small to test a belief about its class shares."
        return _without_shares(geometry, rules, options["unknown_shares"], reason)
    cautious_fit, fits = max(_fit(geometry, cautious), 1e-6), {}
    like_source = np.bincount(geometry.labels) / len(geometry.labels)
    for name, shares in (("source_shares", like_source), ("equal_shares", equal)):
        options[name] = candidates.label(geometry, shares, rules.bold)
        # A soft pull toward wrong shares splits a few classes at little cost in fit. A firm one shows the mistake.
        firm = candidates.label(geometry, shares, dataclasses.replace(rules.bold, balance=0.9, rounds=4))
        fits[name] = _fit(geometry, firm) / cautious_fit
    best = max(fits.values())
    test = f"{shifted} Enforcing the source's or equal class shares keeps {min(best, 1):.0%} of its fit"
    believed = [name for name, fit in fits.items() if fit >= max(rules.needed_fit, best - _FIT_UNIT / 2)]
    if not believed:
        reason = f"{test}, so some classes seem rare or absent, and no shares were assumed."
        return _without_shares(geometry, rules, options["unknown_shares"], reason)
    # Wrong shares do most harm where source-only is sure of itself, and right ones help most where it is not.
    confidence = float(options["source_only"].max(axis=1).mean())
    doubt = rules.caution * confidence**3 * float(np.clip((1 - best) / _FIT_UNIT, 0, 1.5))
    votes = {"source_only": doubt, "unknown_shares": doubt, **dict.fromkeys(believed, 1 / len(believed))}
    return votes, f"{test}, so those shares served as a guide. The more fit is lost, the less weight they get."


def choose(geometry: Geometry, rules: Rules) -> Choice:
    options = {"source_only": softmax(geometry.logits, axis=1)}
    votes, reason = _decide(geometry, rules, options)
    weights = {name: votes.get(name, 0) / sum(votes.values()) for name in options}
    beliefs = np.sum([weights[name] * p for name, p in options.items()], axis=0)
    before = geometry.logits.argmax(axis=1)

    def describe(name: str, labels: np.ndarray) -> dict[str, Any]:
        return {
            "name": name,
            "description": _DESCRIPTIONS[name],
            "weight": weights[name],
            "changed": float(np.mean(labels != before)),
            "effective_classes": _effective_classes(labels),
            "neighbour_agreement": _neighbour_agreement(geometry, labels),
        }

    rows = [describe(name, p.argmax(axis=1)) for name, p in options.items()]
    agreement = _neighbour_agreement(geometry, beliefs.argmax(axis=1))
    enough = len(beliefs) >= rules.images_per_class * beliefs.shape[1]
    convincing = enough and agreement >= max(_CONVINCING_AGREEMENT, rows[0]["neighbour_agreement"] + 0.01)
    adapt = set(votes) != {"source_only"}
    return Choice(beliefs, adapt, {"reason": reason, "candidates": rows, "convincing": convincing})


def infer(seen: Observations) -> Choice:
    weight = 0.0 if seen.names is None or seen.stand_in else names.weight(seen.source, seen.labels, seen.names)
    logits = seen.logits if seen.names is None else seen.logits + weight * names.logits(seen.target, seen.names)
    rules = Rules(familiar=np.inf) if seen.stand_in else Rules()
    found = choose(Geometry.of(seen.source, seen.labels, seen.target, logits), rules)
    beliefs = found.beliefs if found.adapt else softmax(seen.logits, axis=1)
    return Choice(beliefs, found.adapt, {**found.record, **({"names_weight": weight} if weight else {})})
