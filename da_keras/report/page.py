"""Gathers what `report.html` shows. Only counts cover the whole target; pictures come from samples."""

from typing import Any

import jinja2
import numpy as np

from da_keras import scoring
from da_keras.experiment import Result
from da_keras.report import plots
from da_keras.results import Results
from da_keras.selection import novelty

_POINTS_PER_DOMAIN = 400
_PLOTTED_CLASSES = 40
_THUMBNAILS = 16
_CONFUSIONS = 10


def _embeddings(results: Results) -> str:
    task, predicted = results.task, results.adapted.probabilities.argmax(axis=1)
    shown = np.argsort(-np.bincount(predicted, minlength=task.num_classes), kind="stable")[:_PLOTTED_CLASSES]
    # Rows are in the order of their content's hash, so the first ones are a random sample.
    sources, targets = (np.flatnonzero(np.isin(y, shown))[:_POINTS_PER_DOMAIN] for y in (task.labels, predicted))

    def view(result: Result) -> tuple[np.ndarray, np.ndarray]:
        features = np.concatenate([task.features(result.tower, "source", sources), result.features[targets]])
        classes = np.concatenate([task.labels[sources], result.probabilities[targets].argmax(axis=1)])
        return result.tower.outputs(features, "fc7"), classes

    views = {"Source only": view(results.baseline)}
    if results.is_adapted:
        views["Adapted"] = view(results.adapted)
    return plots.embeddings(views, len(sources), task.num_classes)


def _galleries(results: Results) -> dict[str, list[dict[str, Any]]]:
    names, entries = results.classes.names, results.target.unlabelled
    after, before = results.adapted.probabilities, results.baseline.probabilities
    likeness = novelty.likeness(*results.task.baseline_features, results.task.labels)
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
    predicted = [result.probabilities.argmax(axis=1) for result in (results.baseline, results.adapted)]
    count = results.task.num_classes
    shares = [np.bincount(labels, minlength=count) / len(labels) for labels in (results.task.labels, *predicted)]
    accuracies = [scoring.per_class(truth, labels[rows]) for labels in predicted]
    largest = max(map(np.max, shares))
    return [
        {
            "name": name,
            "shares": [(share[c], share[c] / largest) for share in shares],
            "images": accuracies[0][c][0] if c in accuracies[0] else 0,
            "accuracies": [accuracy[c][1] for accuracy in accuracies if c in accuracy],
        }
        for c, name in enumerate(results.classes.names)
    ]


def _confusion(results: Results) -> dict[str, Any] | None:
    rows, truth = results.labelled
    if not len(rows):
        return None
    names = results.classes.names
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (truth, results.adapted.probabilities.argmax(axis=1)[rows]), 1)
    mistakes = counts - np.diag(counts.diagonal())
    worst = zip(*np.unravel_index(np.argsort(-mistakes, axis=None)[:_CONFUSIONS], counts.shape), strict=True)
    return {
        "image": plots.confusion(counts),
        "pairs": [(names[a], names[b], mistakes[a, b]) for a, b in worst if mistakes[a, b]],
    }


def render(results: Results, findings: list[str]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("da_keras.report", ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["percent"] = lambda share: f"{100 * share:.1f}%"
    answer, _, reasons = results.verdict().partition(". ")
    stage, history = list(results.task.trainer.histories.items())[-1]
    page = environment.get_template("page.html").render(
        config=results.task.config,
        answer=answer,
        reasons=reasons,
        baseline_name=results.baseline_name,
        images=len(results.target.entries),
        changed=results.changed.mean(),
        confidence=results.adapted.probabilities.max(axis=1).mean(),
        scores=[results.score(results.baseline), results.score(results.adapted)],
        choice=results.adapted.tower.choice,
        embeddings=_embeddings(results),
        points=_POINTS_PER_DOMAIN,
        plotted_classes=_PLOTTED_CLASSES,
        stage=stage,
        curves=plots.curves(history),
        classes=_class_rows(results),
        galleries=_galleries(results),
        confusion=_confusion(results),
        findings=findings,
        skipped=len(results.target.skipped),
    )
    return page.encode(errors="replace").decode()  # File names need not be UTF-8.
