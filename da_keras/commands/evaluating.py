"""`evaluate`: scores any of our model formats on labelled images."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from da_keras import files
from da_keras.classifier import observation, runtimes
from da_keras.data import collection, reading
from da_keras.data.entry import Entry
from da_keras.data.places import Places
from da_keras.errors import UserError
from da_keras.evaluation import scoring
from da_keras.progress import log, some
from da_keras.store.stored_target import StoredTarget


class _Answer(NamedTuple):
    entry: Entry
    label: str
    confidence: float


def _with_digest(entry: Entry) -> Entry:
    """One that cannot be read is left to the model, which says why."""
    readable = not entry.digest and os.path.isfile(entry.path) and os.access(entry.path, os.R_OK)
    return dataclasses.replace(entry, digest=files.sha256(entry.path)) if readable else entry


def _relocate(entries: Sequence[Entry], target: StoredTarget, remembered: bool) -> tuple[list[Entry], list[_Answer]]:
    """Follows the run's own images to where they are now. For those that are gone, its stored answers may serve."""
    present, answers = [], []
    for entry in entries:
        moved = target.locate(entry) if entry.digest else entry
        if moved:
            present.append(moved)
        elif remembered and entry.digest in target.answers:
            answers.append(_Answer(entry, *target.answers[entry.digest]))
        else:
            present.append(dataclasses.replace(entry, digest=""))
    if answers:
        log.info("%d of the run's images are not where they were, so its stored predictions are scored.", len(answers))
    return present, answers


def _answer(runtime: runtimes.Runtime, entries: Sequence[Entry], answers: list[_Answer]) -> list[_Answer]:
    answers, skipped = list(answers), []
    for entry, result, _ in observation.stream(runtime, entries, Places()):
        if isinstance(result, str):
            skipped.append((entry, result))
        else:
            answers.append(_Answer(entry, runtime.names[result.argmax()], float(result.max())))
    collection.Collection([a.entry for a in answers], skipped).check_losses("labelled set", keep_classes=False)
    return answers


def _against_baseline(target: StoredTarget, answers: Sequence[_Answer]) -> dict[str, Any] | None:
    """Compares on those images that were in the run's target, for which it stored the baseline's labels."""
    shared = [(a.entry.label, a.label, old) for a in answers if (old := target.baseline.get(a.entry.digest))]
    if not shared:
        return None
    truth, after, before = np.array(shared, object).T
    return {"baseline": target.baseline_name, **scoring.compare(after == truth, before == truth, target.baseline_name)}


def evaluate(model: Path, images: str, places: Places) -> dict[str, Any]:
    """The model's scores, and under `not_scored` how many rows were left out for each reason."""
    runtime, own = runtimes.open_model(model), StoredTarget.around(model)
    classes, target = runtime.classes, own or StoredTarget.around(Path(images).expanduser().parent)
    found = reading.find_labelled(images, classes, places, trusted=True, target=target.entries if target else ())
    labelled = [entry for entry in found if entry.label is not None]
    if not labelled:
        raise UserError(
            f"None of the {len(found)} images in {images} has one of the model's classes ({some(classes.names)}) "
            "or unknown as its folder or label."
        )
    entries, answers = labelled, list[_Answer]()
    if target:
        entries, answers = _relocate(labelled, target, model.resolve() in (target.run.path, target.run.model))
    taught = own.taught if own else set()
    entries = [entry for entry in map(_with_digest, entries) if entry.digest not in taught]
    answers = [answer for answer in answers if answer.entry.digest not in taught]
    if not (fair := len(entries) + len(answers)):
        raise UserError(
            f"All {len(labelled)} labelled images in {images} taught the model, so they cannot score it. "
            "Label the run's spot_check.csv, and evaluate that."
        )
    answers = _answer(runtime, entries, answers)
    distinct = list({answer.entry.digest: answer for answer in reversed(answers)}.values())
    names = list(dict.fromkeys((*classes.names, classes.other)))
    index = {name: i for i, name in enumerate(names)}
    truth, predicted = np.array([(index[a.entry.label or ""], index[a.label]) for a in answers]).T
    by_class = scoring.per_class(truth, predicted).items()
    return {
        **scoring.score(truth, predicted, np.array([a.confidence for a in answers]), index[classes.other]),
        "copies": len(answers) - len(distinct),
        "interval": scoring.measure(np.array([a.label == a.entry.label for a in distinct]))["interval"],
        "not_scored": {
            "no_label": len(found) - len(labelled),
            "taught": len(labelled) - fair,
            "unreadable": fair - len(answers),
        },
        "classes": {names[c]: {"images": count, "accuracy": accuracy} for c, (count, accuracy) in by_class},
        "comparison": _against_baseline(own, distinct) if own else None,
    }
