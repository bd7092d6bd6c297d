"""Writes the exports aside, verifies them all, and only then moves them into place."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from da_keras import files
from da_keras.classifier import runtimes
from da_keras.classifier.model import Classifier, load_classifier
from da_keras.classifier.runtime import Runtime
from da_keras.data.entry import Entry, as_entries
from da_keras.errors import UserError
from da_keras.export import onnx_model, saved_model, tflite_model
from da_keras.export.folder import FILES, MANIFEST, SAVED_MODELS, last_saved_model, published, set_aside_stale, size
from da_keras.export.verification import Reference, latency_ms
from da_keras.features import memory
from da_keras.progress import bar, log

_VERIFIED_IMAGES = 8
_CALIBRATION_IMAGES = 64
_INT8_CHECK_IMAGES = 200
MIN_INT8_AGREEMENT = 0.97
WITH_INT8 = ("onnx", "tflite")
WRITERS = {"saved_model": saved_model, "onnx": onnx_model, "tflite": tflite_model}


def _manifest(model: Path, classifier: Classifier, exports: dict[str, Any]) -> dict[str, Any]:
    metadata, side = classifier.metadata, classifier.side
    seen = "the whole frame" if metadata["crop"] == side else f"cropped to the middle {metadata['crop']}"
    return {
        "format_version": metadata["format_version"],
        "model_sha256": files.sha256(model),
        "class_names": metadata["class_names"],
        "unknown_column": classifier.runtime.unknown,
        "pixel_ranges": classifier.runtime.ranges,
        "backbone": metadata["backbone"],
        "input": {
            "image_bytes": "string [N]: JPEG or PNG files of any size (SavedModel, serving_default)",
            "images": "uint8 [N, H, W, 3]: upright sRGB of any size (ONNX; SavedModel, serving_pixels)",
            "tflite": f"float32 [1, {side}, {side}, 3]: upright sRGB, 0 to 255, by antialiased bilinear resizing",
            "inside_the_model": f"squashed to {side} x {side} (except in LiteRT), {seen}, normalised",
        },
        "exports": exports,
    }


def _pictures(runtime: Runtime, entries: Sequence[Entry]) -> Iterator[np.ndarray]:
    return (image for _, image in runtime.pictures(entries) if isinstance(image, np.ndarray))


def write_int8(name: str, classifier: Classifier, source: Path, path: Path, calibration: Sequence[Entry]) -> None:
    """The int8 form of the export `name`, which is at `source`."""
    if name == "onnx":
        onnx_model.write_int8(source, path, _pictures(classifier.runtime, calibration))
    else:
        tflite_model.write(classifier, path, int8=True)


def _labels(path: Path, entries: Sequence[Entry]) -> tuple[np.ndarray, float]:
    """The export's label for each image, and its latency."""
    memory.give_back()
    runtime = runtimes.open_model(path)
    images = bar(_pictures(runtime, entries), f"Checking {path.name}", len(entries))
    return np.array([runtime.probabilities(image[None]).argmax() for image in images]), latency_ms(runtime)


def _quantise(name: str, classifier: Classifier, stage: Path, entries: Sequence[Entry]) -> dict[str, Any]:
    """Writes the int8 model, and measures it against the float one, on other images than calibrated it."""
    source, path = stage / FILES[name], stage / FILES[f"{name}_int8"]
    count = min(_CALIBRATION_IMAGES, (len(entries) + 1) // 2) if name == "onnx" else 0
    write_int8(name, classifier, source, path, entries[:count])
    checks = entries[count : count + _INT8_CHECK_IMAGES] or entries
    (exact, before), (rough, latency) = _labels(source, checks), _labels(path, checks)
    return {
        "path": path.name,
        "parity": {"images": len(exact), "agreement_with_float": float(np.mean(exact == rough))},
        "bytes": size(path),
        "latency_ms": latency,
        "speed_up": round(before / max(latency, 0.01), 2),
    }


def _export(name: str, classifier: Classifier, reference: Reference, path: Path) -> dict[str, Any]:
    log.info("Exporting and verifying %s.", name)
    WRITERS[name].write(classifier, path)
    memory.give_back()
    runtime = runtimes.open_model(path)
    return {"parity": reference.verify(name, runtime), "bytes": size(path), "latency_ms": latency_ms(runtime)}


def publish(
    model: Path,
    folder: Path,
    formats: Sequence[str],
    images: Sequence[Entry | Path],
    *,
    int8: bool = False,
    classifier: Classifier | None = None,
) -> dict[str, Any]:
    """Exports the run's classifier and returns the manifest. The caller holds the run's lock.

    Args:
        model: a finished run's `model.keras`.
        folder: where its exports go.
        formats: among `saved_model`, `onnx` and `tflite`.
        images: target images, of which a random sample of the readable ones is used.
        int8: whether to add the int8 models. If one is refused, the other exports are published all the same.
        classifier: the content of `model.keras`, if it is in memory already.
    """
    classifier = classifier or load_classifier(model)
    set_aside_stale(model, folder)
    entries = as_entries([images[i] for i in np.random.default_rng(0).permutation(len(images))])
    readable = (entry for entry, image in classifier.runtime.pictures(entries) if isinstance(image, np.ndarray))
    sample = list(itertools.islice(readable, _CALIBRATION_IMAGES + _INT8_CHECK_IMAGES if int8 else _VERIFIED_IMAGES))
    if not sample:
        raise UserError("No image can be read, so the export cannot be verified. Pass --images=<folder> with others.")
    reference = Reference(classifier.runtime, sample[:_VERIFIED_IMAGES])
    paths = {**FILES, "saved_model": f"{SAVED_MODELS}/{last_saved_model(folder) + 1}"}
    exports: dict[str, dict[str, Any]] = {}
    refusals = []
    with files.scratch(folder) as stage:
        stage.mkdir()
        for name in formats:
            memory.give_back()  # One runtime at a time holds a copy of the weights.
            exports[name] = {"path": paths[name], **_export(name, classifier, reference, stage / paths[name])}
        for name in [name for name in formats if int8 and name in WITH_INT8]:
            memory.give_back()
            entry = _quantise(name, classifier, stage, sample)
            agreement = entry["parity"]["agreement_with_float"]
            outcome = f"agrees with the float one on {agreement:.1%} of {entry['parity']['images']} images"
            if agreement >= MIN_INT8_AGREEMENT:
                log.info("%s %s, at %.2f times its speed.", entry["path"], outcome, entry["speed_up"])
                exports[f"{name}_int8"] = entry
            else:
                refusals.append(f"The int8 model is refused: {entry['path']} {outcome}.")
        for entry in exports.values():
            (folder / entry["path"]).parent.mkdir(exist_ok=True)
            os.replace(stage / entry["path"], folder / entry["path"])
    manifest = _manifest(model, classifier, {**published(model, folder), **exports})
    files.write_json(folder / MANIFEST, manifest)
    memory.give_back()
    if refusals:
        raise UserError(f"{' '.join(refusals)} {MIN_INT8_AGREEMENT:.0%} is needed. The other exports are published.")
    return manifest
