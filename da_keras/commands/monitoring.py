"""`monitor`: reads new images through a run's model, and writes whether they have drifted."""

import dataclasses
import datetime
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from da_keras import files
from da_keras.classifier.drift import MIN_IMAGES, Comparison, Reference
from da_keras.classifier.model import Classifier, load_classifier
from da_keras.data import reading, rows
from da_keras.data.decode.picture import UnreadableImage
from da_keras.data.entry import Entry
from da_keras.data.places import Places
from da_keras.errors import UserError, brief
from da_keras.evaluation import templates, thumbnails
from da_keras.progress import bar, log, some
from da_keras.store.directory import RunDirectory

# Both files start with this, and only such a file is ever replaced.
_WRITER = "da_keras.monitor"
_OPENINGS = f'{{"written_by":"{_WRITER}"', f"<!doctypehtml><!--{_WRITER}-->"
_BATCH = 8
_SHOWN = 24


class Observed(NamedTuple):
    """The readable images with a row each of the trunk's features and of probabilities, and the others with why not."""

    entries: list[Entry]
    features: np.ndarray
    probabilities: np.ndarray
    unreadable: list[tuple[Entry, str]]


def _with_features(network: keras.Model) -> keras.Model:
    """The same layers, with the trunk's output before the probabilities."""
    results = {}

    def call(layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
        results[layer.name] = layer(*args, **kwargs)
        return results[layer.name]

    twin = keras.models.clone_model(network, clone_function=lambda layer: layer, call_function=call)
    return keras.Model(twin.inputs[0], [results["trunk"], twin.outputs[0]])


def observe(classifier: Classifier, entries: Sequence[Entry]) -> Observed:
    """Passes each image through the model once."""
    model, readable, unreadable = _with_features(classifier.network), [], []
    signature = [tf.TensorSpec(model.input_shape)]
    forward = tf.function(lambda x: model(x, training=False), input_signature=signature, autograph=False)

    def resized() -> Iterator[np.ndarray]:
        for entry, pixels in bar(classifier.runtime.pictures(entries), "Reading the images", len(entries)):
            if isinstance(pixels, UnreadableImage):
                log.warning("Cannot read %s: %s", entry.path, brief(pixels))
                unreadable.append((entry, brief(pixels)))
            else:
                readable.append(entry)
                yield rows.resize(pixels, classifier.side)

    images, parts = resized(), []
    while batch := list(itertools.islice(images, _BATCH)):
        parts.append([output.numpy() for output in forward(np.stack(batch))])
    if not readable:
        raise UserError(f"No image can be read. The first is {unreadable[0][0].path}: {unreadable[0][1]}.")
    features, probabilities = (np.concatenate(part) for part in zip(*parts, strict=True))
    return Observed(readable, features, probabilities, unreadable)


def _run_of(model: Path) -> RunDirectory:
    """The run that `model` is, or whose model, student or export it is."""
    model = Path(os.path.abspath(model))
    for run in map(RunDirectory, (model, *model.parents)):
        if run.model.is_file() and (model in (run.path, run.model, run.student) or model.is_relative_to(run.export)):
            if run.reference.exists():
                return run
            if run.is_claimed:
                raise UserError(
                    f"{run.path} has no {run.reference.name}, the sample of its target that new images are compared "
                    "with. Repeat its train command, which adds that without training again."
                )
    raise UserError(
        f"--model: {model} is not a finished run directory, nor a model inside one. Monitoring needs a run's "
        "model.keras and reference.npz in one folder."
    )


def _refuse_foreign(output: Path, page: Path) -> None:
    if output.suffix.lower() != ".json":
        raise UserError(f"--output: {output} must end in .json.")
    for path, opening in zip((output, page), _OPENINGS, strict=True):
        if path.is_file():
            with path.open(encoding="utf-8", errors="replace") as file:
                start = "".join(file.read(100).split())
            if start.startswith(opening) or not path.stat().st_size:
                continue
        if path.exists():
            raise UserError(f"--output: {path} exists and was not written by monitor. Choose another name.")


def _summary(found: Comparison, changes: Sequence[dict[str, Any]], unreadable: int) -> str:
    count, share = len(found.scores), f"{found.unusual.value:.0%}"
    if found.unusual.alarm:
        text = f"Drift: {share} of the {count} images are unlike those that the model was adapted to."
    elif found.drift:
        text = f"Drift: the {count} images differ in a common way from those that the model was adapted to."
    elif count < MIN_IMAGES:
        text = f"Too few images to tell: {count}, of which {share} are unusual. Give about a hundred."
    else:
        text = f"No drift: the {count} images look like those that the model was adapted to ({share} are unusual)."
    if changes:
        # A class's name may hold a line break.
        named = [" ".join(f"{c['label']} {c['before']:.0%} to {c['now']:.0%}".split()) for c in changes]
        text += f" Class shares changed: {some(named, 3)}."
    return text + (f" Unreadable files: {unreadable}." if unreadable else "")


def _findings(reference: Reference, seen: Observed, names: Sequence[str]) -> tuple[dict[str, Any], list[Entry]]:
    """What the JSON file says about the images, and the most unusual ones."""
    found, labels = reference.compare(seen.features), seen.probabilities.argmax(axis=1)
    shares: list[dict[str, Any]] = [
        {"label": name, "before": float(before), "now": float(now), "changed": bool(changed)}
        for name, before, now, changed in zip(names, *reference.shares(labels, found.cameras), strict=True)
    ]
    shares.sort(key=lambda share: -abs(share["now"] - share["before"]))
    changes, worst = [share for share in shares if share["changed"]], np.argsort(-found.scores, kind="stable")[:_SHOWN]
    findings = {
        "drift": found.drift,
        "summary": _summary(found, changes, len(seen.unreadable)),
        "images": len(seen.entries),
        "unusual_share": dataclasses.asdict(found.unusual),
        "common_shift": dataclasses.asdict(found.shift),
        "class_shares_changed": bool(changes),
        "class_shares": shares,
        "most_unusual": [
            {"path": seen.entries[i].name, "score": float(found.scores[i]), "label": names[labels[i]]} for i in worst
        ],
        "unreadable": [{"path": entry.name, "reason": reason} for entry, reason in seen.unreadable],
    }
    return findings, [seen.entries[i] for i in worst]


def monitor(model: Path, images: str, output: Path, places: Places) -> dict[str, Any]:
    """Writes the result to `output` and a page beside it, and returns it."""
    page = output.parent / f"{output.stem}.html"
    _refuse_foreign(output, page)
    run, (entries, _) = _run_of(model), reading.find(images, places)
    reference, classifier = Reference.load(run.reference), load_classifier(run.model)
    shape = classifier.network.get_layer("trunk").output_shape[-1], len(classifier.class_names)
    if (reference.features.shape[1], reference.counts.shape[1]) != shape:
        raise UserError(f"{run.reference} belongs to another model. Delete it and repeat the train command.")
    findings, worst = _findings(reference, observe(classifier, entries), classifier.class_names)
    result = {
        "written_by": _WRITER,
        **findings,
        "model": str(run.path),
        "input": images,
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "page": str(page),
    }
    # A camera's folder may have lost an image since it was read.
    pictures = [
        "" if isinstance(pixels, UnreadableImage) else thumbnails.of_pixels(pixels)
        for _, pixels in classifier.runtime.pictures(worst)
    ]
    _refuse_foreign(output, page)
    files.write_text(page, templates.fill("drift.html", pictures=pictures, **result))
    files.write_json(output, result)
    return result
