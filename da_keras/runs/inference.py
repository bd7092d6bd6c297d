"""`predict` and `evaluate`, which stream any number of images through any of our model formats."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from da_keras import files
from da_keras.classifier import runtimes
from da_keras.data import collection, reading
from da_keras.data.decode import UnreadableImage
from da_keras.data.entry import Entry
from da_keras.data.places import Places
from da_keras.errors import UserError
from da_keras.evaluation import scoring
from da_keras.evaluation.evidence import PREDICTION_COLUMNS
from da_keras.progress import bar, log
from da_keras.runs.directory import RunDirectory


def _classify(runtime: runtimes.Runtime, entries: Sequence[Entry]) -> Iterator[tuple[Entry, int | str, float]]:
    """Each entry with its class index and confidence, or with the reason why it cannot be read."""
    for entry, result in bar(runtime.stream(entries), "Predicting", len(entries)):
        if isinstance(result, UnreadableImage):
            log.warning("Cannot read %s: %s", entry.path, result)
            yield entry, str(result), 0.0
        else:
            yield entry, int(result.argmax()), float(result.max())


def _check_output(output: Path) -> None:
    """Only earlier predictions may be replaced, so that a slip cannot cost a list of labels or an image."""
    if output.is_dir():
        raise UserError(f"--output: {output} is a folder. Name a CSV file.")
    if output.exists():
        with output.open("rb") as file:
            if file.readline(100).strip() not in (b"", ",".join(PREDICTION_COLUMNS).encode()):
                raise UserError(f"--output: {output} exists and is not a file of predictions. Choose another name.")


def predict(model: Path, images: str, output: Path, places: Places) -> tuple[int, int]:
    """Writes a row per image, with an empty label if it is unreadable. Returns how many have and lack a label."""
    _check_output(output)
    entries, _ = reading.find(images, places)
    runtime = runtimes.open_model(model)
    names, unreadable = runtime.classes.names, []

    def rows() -> Iterator[tuple[str, str, str]]:
        for entry, predicted, confidence in _classify(runtime, entries):
            if isinstance(predicted, str):
                unreadable.append(entry)
                yield entry.name, "", ""
            else:
                yield entry.name, names[predicted], f"{confidence:.6f}"
        if len(unreadable) == len(entries):
            raise UserError(f"No image in {images} can be read.")

    files.write_csv(output, PREDICTION_COLUMNS, rows())
    return len(entries) - len(unreadable), len(unreadable)


def _against_source_only(run_dir: Path, entries: Sequence[Entry], correct: np.ndarray) -> dict[str, Any] | None:
    """Compares on those images that were in the run's target, for which it stored source-only's labels."""
    stored = {}
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        stored = {row["sha256"]: row["source_only"] for row in files.read_csv(RunDirectory(run_dir).comparison)}
    labels = [stored.get(files.sha256(entry.path)) for entry in entries] if stored else []
    known = [i for i, label in enumerate(labels) if label is not None]
    return scoring.compare(correct[known], np.array([labels[i] == entries[i].label for i in known])) if known else None


def evaluate(model: Path, images: str, places: Places) -> dict[str, Any]:
    runtime = runtimes.open_model(model)
    classes = runtime.classes
    found = reading.find_labelled(images, classes, places)
    entries = [entry for entry in found if entry.label is not None]
    if not entries:
        raise UserError(f"No image in {images} has one of the model's classes as its folder or label.")
    if len(entries) < len(found):
        log.warning("%d of %d images have no label and are not scored.", len(found) - len(entries), len(found))
    results = list(_classify(runtime, entries))
    skipped = [(entry, reason) for entry, reason, _ in results if isinstance(reason, str)]
    results = [result for result in results if not isinstance(result[1], str)]
    entries = [entry for entry, _, _ in results]
    collection.Collection(entries, skipped).check_losses("labelled set", keep_classes=False)
    truth = np.array([classes.index[entry.label or ""] for entry in entries])
    predicted, confidence = np.array([r[1] for r in results]), np.array([r[2] for r in results])
    by_class = scoring.per_class(truth, predicted).items()
    return {
        **scoring.score(truth, predicted, confidence),
        "classes": {classes.names[c]: {"images": count, "accuracy": accuracy} for c, (count, accuracy) in by_class},
        "comparison": _against_source_only(model, entries, predicted == truth),
    }
