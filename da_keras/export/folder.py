"""The `export/` folder: what is in it, which model that came from, and what becomes of an earlier model's files."""

import json
import re
from pathlib import Path
from typing import Any

from da_keras import files
from da_keras.classifier import runtimes

MANIFEST = "manifest.json"
SAVED_MODELS = "saved_model"
FILES = {
    "onnx": "model.onnx",
    "onnx_int8": "model.int8.onnx",
    "tflite": "model.tflite",
    "tflite_int8": "model.int8.tflite",
}


def size(path: Path) -> int:
    """The bytes of a file or folder."""
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def _entries(model: Path, folder: Path) -> dict[str, Any] | None:
    """The manifest's entries, if it describes this model."""
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        return manifest["exports"] if manifest["model_sha256"] == files.sha256(model) else None
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def published(model: Path, folder: Path) -> dict[str, Any]:
    """The manifest's entries for the exports of this model that are in place."""
    return {name: entry for name, entry in (_entries(model, folder) or {}).items() if (folder / entry["path"]).exists()}


def last_saved_model(folder: Path) -> int:
    return max((int(path.name) for path in runtimes.versions(folder / SAVED_MODELS)), default=0)


def set_aside_stale(model: Path, folder: Path) -> None:
    """Renames an earlier model's `model.onnx` to `model.v1.onnx`, and so on. Its SavedModels have numbers already."""
    present = [name for name in (*FILES.values(), MANIFEST) if (folder / name).exists()]
    if present and _entries(model, folder) is None:
        taken = [int(found[1]) for path in folder.iterdir() if (found := re.match(r"\w+\.v(\d+)\.", path.name))]
        number = max(last_saved_model(folder), 1 + max(taken, default=0))
        for name in present:
            (folder / name).rename(folder / name.replace(".", f".v{number}.", 1))
