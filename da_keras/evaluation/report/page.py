"""Gathers what `report.html` shows. Only counts cover the whole target; pictures come from samples."""

from typing import Any

import jinja2
import numpy as np

from da_keras.evaluation import scoring
from da_keras.evaluation.evidence import Results
from da_keras.evaluation.report import plots
from da_keras.fitting.views import PLOTTED_CLASSES, POINTS_PER_DOMAIN
from da_keras.selection import novelty

_THUMBNAILS = 16
_CONFUSIONS = 10


def _embeddings(results: Results) -> str:
    outcome, views = results.outcome, results.outcome.views

    def classes(probabilities: np.ndarray) -> np.ndarray:
        return np.concatenate([outcome.seen.labels[views.source_rows], probabilities[views.target_rows].argmax(axis=1)])

    panels = {"Source only": (views.before, classes(outcome.baseline))}
    if outcome.adapted:
        panels["Adapted"] = views.after, classes(outcome.probabilities)
    return plots.embeddings(panels, len(views.source_rows), len(results.problem.classes.names))


def _galleries(results: Results) -> dict[str, list[dict[str, Any]]]:
    names, entries = results.problem.classes.names, results.problem.target.images
    after, before = results.outcome.probabilities, results.outcome.baseline
    likeness = novelty.likeness(results.outcome.seen.source, results.outcome.seen.target, results.outcome.seen.labels)
    orders = {
        "changed": np.flatnonzero(results.changed),
        "unsure": np.argsort(after.max(axis=1), kind="stable"),
        "unlike": np.argsort(likeness, kind="stable"),
    }

    def card(row: int) -> dict[str, Any]:
        return {
            "image": plots.thumbnail(entries[row]),
            "name": entries[row].name,
            "label": names[after[row].argmax()],
            "was": names[before[row].argmax()] if results.changed[row] else None,
            "confidence": after[row].max(),
        }

    return {kind: [card(row) for row in rows[:_THUMBNAILS]] for kind, rows in orders.items()}


def _class_rows(results: Results) -> list[dict[str, Any]]:
    rows, truth = results.labelled
    predicted = [p.argmax(axis=1) for p in (results.outcome.baseline, results.outcome.probabilities)]
    count = len(results.problem.classes.names)
    shares = [
        np.bincount(labels, minlength=count) / len(labels) for labels in (results.outcome.seen.labels, *predicted)
    ]
    accuracies = [scoring.per_class(truth, labels[rows]) for labels in predicted]
    largest = max(map(np.max, shares))
    return [
        {
            "name": name,
            "shares": [(share[c], share[c] / largest) for share in shares],
            "images": accuracies[0][c][0] if c in accuracies[0] else 0,
            "accuracies": [accuracy[c][1] for accuracy in accuracies if c in accuracy],
        }
        for c, name in enumerate(results.problem.classes.names)
    ]


def _confusion(results: Results) -> dict[str, Any] | None:
    rows, truth = results.labelled
    if not len(rows):
        return None
    names = results.problem.classes.names
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (truth, results.outcome.probabilities.argmax(axis=1)[rows]), 1)
    mistakes = counts - np.diag(counts.diagonal())
    worst = zip(*np.unravel_index(np.argsort(-mistakes, axis=None)[:_CONFUSIONS], counts.shape), strict=True)
    return {
        "image": plots.confusion(counts),
        "pairs": [(names[a], names[b], mistakes[a, b]) for a, b in worst if mistakes[a, b]],
    }


def render(results: Results, findings: list[str]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("da_keras.evaluation.report", ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["percent"] = lambda share: f"{100 * share:.1f}%"
    answer, _, reasons = results.verdict().partition(". ")
    stage, history = list(results.outcome.histories.items())[-1]
    page = environment.get_template("page.html").render(
        config=results.about,
        answer=answer,
        reasons=reasons,
        baseline_name=results.outcome.baseline_name,
        images=len(results.entries),
        changed=results.changed.mean(),
        confidence=results.outcome.probabilities.max(axis=1).mean(),
        scores=[results.score(results.outcome.baseline), results.score(results.outcome.probabilities)],
        choice=results.choice,
        embeddings=_embeddings(results),
        points=POINTS_PER_DOMAIN,
        plotted_classes=PLOTTED_CLASSES,
        stage=stage,
        curves=plots.curves(history),
        classes=_class_rows(results),
        galleries=_galleries(results),
        confusion=_confusion(results),
        findings=findings,
        skipped=sum(len(camera.skipped) for camera in results.truth.values()),
    )
    return page.encode(errors="replace").decode()  # File names need not be UTF-8.
