"""Writes the exports aside, verifies them all, and only then moves them into place."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from da_keras import files
from da_keras.classifier import runtimes
from da_keras.classifier.model import Classifier, load_classifier
from da_keras.data.decode import decode
from da_keras.errors import UserError
from da_keras.export import onnx_model, saved_model
from da_keras.export.verification import Reference, latency_ms
from da_keras.progress import bar, log

_VERIFIED_IMAGES = 8
_CALIBRATION_IMAGES = 64
_INT8_CHECK_IMAGES = 200
IMAGES_NEEDED = _CALIBRATION_IMAGES + _INT8_CHECK_IMAGES
MIN_INT8_AGREEMENT = 0.97


def size(path: Path) -> int:
    """The bytes of a file or folder."""
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def published(model: Path, folder: Path) -> dict[str, Any]:
    """The manifest's entries for the exports of this run's model that are in place."""
    try:
        manifest = json.loads((folder / "manifest.json").read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):
        return {}
    if manifest["model_sha256"] != files.sha256(model):
        return {}
    return {name: entry for name, entry in manifest["exports"].items() if (folder / entry["path"]).exists()}


def _manifest(model: Path, classifier: Classifier, exports: dict[str, Any]) -> dict[str, Any]:
    metadata = classifier.metadata
    return {
        "format_version": metadata["format_version"],
        "model_sha256": files.sha256(model),
        "class_names": metadata["class_names"],
        "backbone": metadata["backbone"],
        "input": {
            "image_bytes": "string [N]: JPEG or PNG files of any size (SavedModel, serving_default)",
            "images": "uint8 [N, H, W, 3]: upright RGB of any size (ONNX; SavedModel, serving_pixels)",
            "inside_the_model": f"squashed to {metadata['side']}, cropped to {metadata['crop']}, normalised",
        },
        "exports": exports,
    }


def quantise(source: Path, path: Path, images: Sequence[Path]) -> dict[str, Any]:
    """Writes the int8 model, and measures it against the float one, on other images than calibrated it."""
    exact = runtimes.open_model(source)
    side = exact.metadata["side"]
    count = min(_CALIBRATION_IMAGES, (len(images) + 1) // 2)
    onnx_model.write_int8(source, path, (decode(image, side) for image in images[:count]))
    rough = runtimes.open_model(path)
    checks = images[count : count + _INT8_CHECK_IMAGES] or images
    pixels = (decode(image, side)[None] for image in bar(checks, "Checking int8", len(checks)))
    agreement = np.mean([exact.probabilities(x).argmax() == rough.probabilities(x).argmax() for x in pixels])
    latency = latency_ms(rough)
    return {
        "parity": {"images": len(checks), "agreement_with_float": float(agreement)},
        "bytes": size(path),
        "latency_ms": latency,
        "speed_up": round(latency_ms(exact) / latency, 2),
    }


def publish(
    model: Path,
    folder: Path,
    formats: Sequence[str],
    images: Sequence[Path],
    *,
    int8: bool = False,
    classifier: Classifier | None = None,
) -> dict[str, Any]:
    """Exports the run's classifier and returns the manifest. The caller holds the run's lock.

    Args:
        model: a finished run's `model.keras`.
        folder: where its exports go.
        formats: among `saved_model` and `onnx`.
        images: readable target images in random order, of which at most `IMAGES_NEEDED` are used.
        int8: whether to add the int8 model. If it is refused, the other exports are published all the same.
        classifier: the content of `model.keras`, if it is in memory already.
    """
    classifier = classifier or load_classifier(model)
    reference = Reference(runtimes.from_keras(classifier), images[:_VERIFIED_IMAGES])
    number = 1 + max((int(path.name) for path in runtimes.versions(folder / "saved_model")), default=0)
    plan = {"saved_model": (saved_model.write, f"saved_model/{number}"), "onnx": (onnx_model.write, "model.onnx")}
    exports: dict[str, dict[str, Any]] = {}
    refusal = None
    with files.scratch(folder) as stage:
        stage.mkdir()
        for name in formats:
            log.info("Exporting and verifying %s.", name)
            write, path = plan[name]
            write(classifier, stage / path)
            runtime = runtimes.open_model(stage / path)
            parity = reference.verify(name, runtime)
            exports[name] = {
                "path": path,
                "parity": parity,
                "bytes": size(stage / path),
                "latency_ms": latency_ms(runtime),
            }
        if int8:
            entry = {"path": "model.int8.onnx", **quantise(stage / "model.onnx", stage / "model.int8.onnx", images)}
            agreement = entry["parity"]["agreement_with_float"]
            outcome = f"agrees with the float one on {agreement:.1%} of {entry['parity']['images']} images"
            if agreement >= MIN_INT8_AGREEMENT:
                log.info("The int8 model %s, at %.2f times its speed.", outcome, entry["speed_up"])
                exports["onnx_int8"] = entry
            else:
                refusal = f"The int8 model is refused: it {outcome}, and {MIN_INT8_AGREEMENT:.0%} is needed."
        for entry in exports.values():
            (folder / entry["path"]).parent.mkdir(exist_ok=True)
            os.replace(stage / entry["path"], folder / entry["path"])
    manifest = _manifest(model, classifier, {**published(model, folder), **exports})
    files.write_json(folder / "manifest.json", manifest)
    if refusal:
        raise UserError(f"{refusal} The float exports are published.")
    return manifest
