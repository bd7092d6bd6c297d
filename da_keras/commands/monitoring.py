"""`monitor`: reads new images through a run's model, and writes whether they have drifted."""

import dataclasses
import datetime
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from da_keras import files
from da_keras.classifier.cached import CachedClassifier
from da_keras.classifier.drift import MIN_IMAGES, Comparison, Reference
from da_keras.classifier.model import load_classifier
from da_keras.classifier.observation import Observed, observe
from da_keras.classifier.runtime import Runtime
from da_keras.data import reading, scenes
from da_keras.data.places import Places
from da_keras.errors import UserError
from da_keras.evaluation import galleries, pages, privacy, summary, thumbnails
from da_keras.progress import some
from da_keras.store.directory import RunDirectory

# Both files start with this, and only such a file is ever replaced.
_WRITER = "da_keras.monitor"
_OPENINGS = f'{{"written_by":"{_WRITER}"', f"<!doctypehtml><!--{_WRITER}-->"
_SHOWN = 24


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


def _summary(found: Comparison, changes: Sequence[dict[str, Any]], promised: bool, unreadable: int) -> str:
    size, share = summary.counted(len(found.scores), found.scenes), f"{found.unusual.value:.0%}"
    known = "those that the model was adapted to"
    if found.repeated.alarm:
        text = (
            f"Drift: {found.repeated.value:.0%} of the {len(found.scores)} images show one scene. Is the camera frozen?"
        )
    elif found.unusual.alarm:
        text = f"Drift: {share} of the images are unlike {known} ({size})."
    elif found.drift:
        text = f"Drift: the images differ in a common way from {known} ({size})."
    elif found.scenes < MIN_IMAGES:
        text = f"Too few images to tell: {size}, of which {share} are unusual. Give about a hundred."
    else:
        text = f"No drift: the images look like {known} ({size}; {share} are unusual)."
    if found.drift and promised:
        text += " The promise of --max_error and --min_recall is void for these images."
    if changes:
        # A class's name may hold a line break.
        named = [" ".join(f"{c['label']} {c['before']:.0%} to {c['now']:.0%}".split()) for c in changes]
        text += f" Class shares changed: {some(named, 3)}."
    return text + (f" Unreadable files: {unreadable}." if unreadable else "")


def _findings(reference: Reference, found: Comparison, seen: Observed, runtime: Runtime) -> dict[str, Any]:
    labels, review = seen.probabilities.argmax(axis=1), runtime.review
    shares: list[dict[str, Any]] = [
        {"label": name, "before": float(before), "now": float(now), "changed": bool(changed)}
        for name, before, now, changed in zip(runtime.names, *reference.shares(labels, found.cameras), strict=True)
    ]
    shares.sort(key=lambda share: -abs(share["now"] - share["before"]))
    changes = [share for share in shares if share["changed"]]
    return {
        "drift": found.drift,
        "conclusive": found.drift or found.scenes >= MIN_IMAGES,
        "promise_void": found.drift if review else None,
        "summary": _summary(found, changes, bool(review), len(seen.unreadable)),
        "images": len(seen.entries),
        "scenes": found.scenes,
        "unusual_share": dataclasses.asdict(found.unusual),
        "common_shift": dataclasses.asdict(found.shift),
        "repeated_share": dataclasses.asdict(found.repeated),
        "review_share": float(review(seen.probabilities).mean()) if review else None,
        "class_shares_changed": bool(changes),
        "class_shares": shares,
        "unreadable": [{"path": entry.name, "reason": reason} for entry, reason in seen.unreadable],
    }


def monitor(model: Path, images: str, output: Path, places: Places) -> dict[str, Any]:
    """Writes the result to `output` and a page beside it, and returns it."""
    page = output.parent / f"{output.stem}.html"
    _refuse_foreign(output, page)
    run, (entries, _) = _run_of(model), reading.find(images, places)
    reference, classifier = Reference.load(run.reference), load_classifier(run.model)
    runtime, names = classifier.runtime, classifier.class_names
    if (reference.features.shape[1], reference.counts.shape[1]) != (classifier.widths[0], len(names)):
        raise UserError(f"{run.reference} belongs to another model. Delete it and repeat the train command.")
    seen = observe(runtime, entries, places)
    if not seen.entries:
        raise UserError(f"No image can be read. The first is {seen.unreadable[0][0].path}: {seen.unreadable[0][1]}.")
    assert seen.features is not None
    groups = scenes.group(seen.features, seen.widths, seen.entries, CachedClassifier(classifier, places).features)
    found = reference.compare(seen.features, groups)
    worst = galleries.one_of_each(np.argsort(-found.scores, kind="stable"), groups, _SHOWN)
    unusual = [(seen.entries[row], float(found.scores[row]), names[seen.probabilities[row].argmax()]) for row in worst]
    result = {
        "written_by": _WRITER,
        **_findings(reference, found, seen, runtime),
        "most_unusual": [{"path": entry.name, "score": score, "label": label} for entry, score, label in unusual],
        "model": str(run.path),
        "model_id": classifier.model_id,
        "input": images,
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "page": str(page),
    }
    shorten = privacy.shortener(entries)
    cards = [
        galleries.card(thumbnails.if_readable(runtime, entry), shorten(entry.name), label, note=f"{score:.2f}")
        for entry, score, label in unusual
    ]
    _refuse_foreign(output, page)
    files.write_text(page, pages.drift(result, cards, f"{privacy.last_part(images)} against {run.path.name}"))
    files.write_json(output, result)
    return result
