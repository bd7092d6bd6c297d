"""What is measured on a pair. Each part returns percentages by name."""

import dataclasses
from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy.special import softmax
from sklearn.metrics import recall_score, roc_auc_score

from benchmarks.auto import labels, tuning
from benchmarks.auto.case import Case, Pair, percent
from benchmarks.auto.peers import PEERS
from da_keras import pipeline
from da_keras.adaptation import decide
from da_keras.adaptation.geometry import unit
from da_keras.data.classes import Classes
from da_keras.data.entry import Entry
from da_keras.data.problem import Domain, Problem

Figures = dict[str, float]
_OFFICE_KNOWN = "back_pack bike calculator headphones keyboard laptop_computer monitor mouse mug projector"
_OFFICE_UNKNOWN = 11


def accuracy(pair: Pair) -> Figures:
    """The classifier that `train` ships, beside source-only."""
    outcome, case = pair.outcome, pair.case
    ours, closed = case.accuracy(outcome.probabilities), case.accuracy(outcome.probabilities[:, : case.seen.classes])
    confidence = percent(outcome.probabilities.max(axis=1))
    return {
        "Source only": case.accuracy(outcome.baseline),
        "`auto`": ours,
        "Its posterior": case.accuracy(outcome.posterior.probabilities),
        "Lost to `unknown`": closed - ours,
        "Confidence": confidence,
        "Gap": abs(confidence - ours),
    }


def stress(pair: Pair) -> Figures:
    """The posterior and source-only on uneven and small targets."""
    baseline, case = pair.outcome.baseline, pair.case
    kinds = {
        "One dominant": [case.dominant(0), case.dominant(case.seen.classes - 1)],
        "One class": [case.some_classes(1)],
        "20 images": [case.few_images(20)],
    }
    found = {}
    for name, cases in kinds.items():
        found[f"{name}: source only"] = float(np.mean([each.accuracy(baseline[each.rows]) for each in cases]))
        found[f"{name}: `auto`"] = float(np.mean([each.accuracy(each.fit().probabilities) for each in cases]))
    return found


def rare(pair: Pair) -> Figures:
    """The posterior when a class is rare in the source. The seed says which."""
    case = pair.case.rare(label := pair.config.seed % pair.case.seen.classes)
    answers = case.fit().probabilities.argmax(axis=1)
    return {"Accuracy": percent(answers == case.truth), "Its recall": percent(answers[case.truth == label] == label)}


def names(pair: Pair) -> Figures:
    """The posterior of `--classes`, beside the names alone."""
    case = pair.case.without_source()
    assert case.seen.names is not None
    alone = case.seen.target[:, : case.seen.widths[0]] @ case.seen.names.T
    return {"Names alone": case.accuracy(alone), "`--classes`": case.accuracy(case.fit().probabilities)}


def peers(pair: Pair) -> Figures:
    """Each peer on the pooled output from source-only, and on the default's embedding from its class scores."""
    baseline, case, posterior = pair.outcome.baseline, pair.case, pair.outcome.posterior
    seen, count, pooled = case.seen, case.seen.classes, slice(case.seen.widths[0])
    source, target = posterior.source - posterior.source.mean(axis=0), posterior.target
    inputs = {
        "pooled": (unit(seen.source[:, pooled]), seen.labels, unit(seen.target[:, pooled]), baseline),
        "layers": (unit(source), posterior.labels, unit(target), softmax(6 * target[:, :count], axis=1)),
    }
    return {
        f"{name}, {kind}": case.accuracy(peer(*each)) for name, peer in PEERS.items() for kind, each in inputs.items()
    }


def _h_score(case: Case) -> Figures:
    """Of the decision rule, on the posterior's logits."""
    posterior, count = case.fit(), case.seen.classes
    logits = np.log(posterior.probabilities[:, :count] + 1e-30)
    p = decide(posterior, case.seen, logits, count, seed=case.seed).probabilities(case.seen.target, logits)
    recalls = 100 * recall_score(case.truth, p.argmax(axis=1), average=None)
    right, caught = float(recalls[:-1].mean()), float(recalls[-1])
    return {
        "Known classes right": right,
        "`unknown` caught": caught,
        "H-score": 2 * right * caught / (right + caught),
        "AUROC of `known`": 100 * roc_auc_score(case.truth == count, p[:, -1]),
    }


def open_set(pair: Pair) -> Figures:
    """Office-31's usual open split. Elsewhere every third class leaves the source, and the seed says which."""
    index = pair.problem.classes.index
    if set(_OFFICE_KNOWN.split()) <= set(index):
        known = _OFFICE_KNOWN.split()
        unknown = sorted(set(index) - set(known))[-_OFFICE_UNKNOWN:]
    else:
        unknown = sorted(index)[(pair.config.seed + 2) % 3 :: 3]
        known = sorted(set(index) - set(unknown))
    return _h_score(pair.case.open([index[name] for name in known], [index[name] for name in unknown]))


def bar(pair: Pair) -> Figures:
    """A red or blue bar along the bottom twentieth of 160 pictures a domain decides the class."""

    def marked(name: str, images: list[Entry]) -> tuple[Domain, np.ndarray]:
        entries, classes = [], np.arange(160) % 2
        for entry, colour in zip(sorted(images, key=lambda entry: entry.digest), classes, strict=False):
            pixels = np.array(Image.fromarray(entry.pixels(256)).resize((240, 240)))
            pixels[-12:] = ((200, 40, 40), (40, 40, 200))[colour]
            entries.append(Entry.of_pixels(entry.name, pixels))
        return Domain(name, entries, classes.astype(np.int32)), classes

    (source, _), (target, truth) = (
        marked(name, list(getattr(pair.problem, name).images)) for name in ("source", "target")
    )
    problem = Problem([source], [Domain.unlabelled("target", target.images)], Classes(("first", "second")))
    outcome = pipeline.fit(problem, pair.setup).outcome
    return {
        "Source only": percent(outcome.baseline.argmax(axis=1) == truth),
        "`auto`": percent(outcome.probabilities.argmax(axis=1) == truth),
    }


def curves(pair: Pair) -> Figures:
    """The posterior's accuracy against the number of labels, for each way of asking."""
    case, start = pair.case, pair.case.fit()
    found = {name: labels.rounds(case, start, strategy) for name, strategy in labels.STRATEGIES.items()}
    return {
        f"{name} {count}": labels.score(case, each.probabilities)
        for name, curve in found.items()
        for count, each in zip(labels.COUNTS, curve, strict=True)
    }


def taught(pair: Pair) -> Figures:
    """Fifty labels: the classifier that `train --labels` ships, all asked at once, and with five slips."""
    base, case, ask = pair.fitted.base, pair.case, labels.STRATEGIES["Chosen"]
    last, at_once = labels.rounds(case, base.posterior, ask)[-1], labels.rounds(case, base.posterior, ask, (0, 50))[-1]
    target = dataclasses.replace(pair.problem.targets[0], labels=last.given)
    shipped = pipeline.fit(dataclasses.replace(pair.problem, targets=[target]), pair.setup, base=base).outcome
    right, slipped = (
        labels.score(case, each.probabilities) for each in (last, labels.rounds(case, base.posterior, ask, wrong=5)[-1])
    )
    return {
        "Posterior": right,
        "Classifier": labels.score(case, shipped.probabilities),
        "All at once": labels.score(case, at_once.probabilities),
        "Cost of five slips": right - slipped,
        "Most recall lost": labels.lost_recall(case, base.posterior, last),
    }


PARTS: dict[str, Callable[[Pair], Figures]] = {
    **{part.__name__: part for part in (accuracy, stress, rare, names, peers, open_set, bar, curves, taught)},
    "tuning": tuning.scores,
}
