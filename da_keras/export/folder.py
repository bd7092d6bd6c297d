"""The `export/` folder: what is in it, which model that came from, and what becomes of an earlier model's files."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from da_keras.classifier import metadata, runtimes

MANIFEST = "manifest.json"
CARD = "MODEL_CARD.md"
SAVED_MODELS = "saved_model"
FILES = {
    "onnx": "model.onnx",
    "onnx_int8": "model.int8.onnx",
    "onnx_fixed": "model.fixed.onnx",
    "tflite": "model.tflite",
    "tflite_int8": "model.int8.tflite",
}


def size(path: Path) -> int:
    """The bytes of a file or folder."""
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def _numbered(name: str, number: int | str) -> str:
    return name.replace(".", f".v{number}.", 1)


def _numbers(folder: Path, pattern: str = "*") -> list[int]:
    return sorted(int(found[1]) for path in folder.glob(pattern) if (found := re.match(r"\w+\.v(\d+)\.", path.name)))


def _read(manifest: Path) -> tuple[str | None, dict[str, Any]]:
    """Its `model_id` and its entries. Before there was a `model_id`, it had the hash that stands for one."""
    try:
        content = json.loads(manifest.read_text(encoding="utf-8"))
        return content.get("model_id") or content["model_sha256"][: metadata.ID_LENGTH], dict(content["exports"])
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        return None, {}


def published(model: Path, folder: Path) -> dict[str, Any]:
    """The manifest's entries for the exports of this model that are in place."""
    model_id, entries = _read(folder / MANIFEST)
    if not entries or model_id != metadata.model_id(model):
        return {}
    return {name: entry for name, entry in entries.items() if (folder / entry["path"]).exists()}


def stale(model: Path, folder: Path) -> list[str]:
    """The formats in which only an earlier model was exported, so that whoever serves them serves that one."""
    present = [
        name for name, file in FILES.items() if (folder / file).exists() or _numbers(folder, _numbered(file, "*"))
    ]
    current = published(model, folder)
    return [name for name in ["saved_model"] * bool(last_saved_model(folder)) + present if name not in current]


def flags_for(names: Sequence[str]) -> str:
    """What to add to the `export` command so that it writes these."""
    formats = dict.fromkeys(name.removesuffix("_int8") for name in names)
    return f" --export={','.join(formats)}" * bool(formats) + " --int8" * any(name not in formats for name in names)


def last_saved_model(folder: Path) -> int:
    return max((int(path.name) for path in runtimes.versions(folder / SAVED_MODELS)), default=0)


def with_trunk(folder: Path, name: str, trunk: str) -> tuple[Path, dict[str, Any]] | None:
    """The newest export in a format that holds this trunk and is as it was verified, with its manifest's entry."""
    for number in (None, *reversed(_numbers(folder, _numbered(MANIFEST, "*")))):
        entry = _read(folder / (_numbered(MANIFEST, number) if number else MANIFEST))[1].get(name, {})
        if entry.get("trunk") == trunk:
            path = folder / (_numbered(entry["path"], number) if number else entry["path"])
            if path.exists() and size(path) == entry["bytes"] and metadata.checksum(path) == entry["sha256"]:
                return path, entry
    return None


def set_aside_stale(model: Path, folder: Path) -> None:
    """Renames an earlier model's `model.onnx` to `model.v1.onnx`, and so on. Its SavedModels have numbers already."""
    present = [name for name in (*FILES.values(), CARD, MANIFEST) if (folder / name).exists()]
    if present and _read(folder / MANIFEST)[0] != metadata.model_id(model):
        number = max(last_saved_model(folder), 1 + max(_numbers(folder), default=0))
        for name in present:
            (folder / name).rename(folder / _numbered(name, number))
