"""The description that travels inside every model file, and the version of all that we store."""

import json
import zipfile
from pathlib import Path
from typing import Any

from da_keras import files
from da_keras.data.decode.depth import FULL, Ranges
from da_keras.errors import UserError, brief

FORMAT_VERSION = 4
# A member of the .keras archive, a file in a SavedModel's assets.extra, and a property of an ONNX model.
METADATA = "da_keras.json"
# The hexadecimal digits in a `model_id`.
ID_LENGTH = 16


def check_format(record: dict[str, Any], path: Path) -> None:
    if record["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer da_keras. Upgrade to open it.")


def checksum(path: Path) -> str:
    """The SHA-256 of a file, or of the list of those of a folder's files."""
    parts = [files.sha256(part) for part in (path, *sorted(path.rglob("*"))) if part.is_file()]
    return files.fingerprint(parts) if path.is_dir() else parts[0]


def identified(metadata: dict[str, Any], path: Path) -> dict[str, Any]:
    """A model file or folder from before there was a `model_id` is known by the hash of its bytes."""
    check_format(metadata, path)
    return metadata if "model_id" in metadata else {**metadata, "model_id": checksum(path)[:ID_LENGTH]}


def read(path: Path) -> dict[str, Any]:
    """That of a `.keras` or LiteRT file, without loading the model."""
    try:
        with zipfile.ZipFile(path) as archive:
            return identified(json.loads(archive.read(METADATA)), path)
    except (zipfile.BadZipFile, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged, or is not a da_keras classifier: {brief(error)}") from error


def model_id(path: Path) -> str:
    return read(path)["model_id"]


def pixel_ranges(metadata: dict[str, Any]) -> Ranges:
    """The black and white of the target's deep images. A model that records none was trained with these fixed ones."""
    return metadata.get("pixel_ranges", {"uint16": FULL, "int16": FULL, "int32": FULL, "float32": (0, 1)})
