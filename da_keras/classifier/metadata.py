"""The description that travels inside every model file, and the version of all that we store."""

from pathlib import Path
from typing import Any

from da_keras.data.decode.depth import FULL, Ranges
from da_keras.errors import UserError

FORMAT_VERSION = 2
# A member of the .keras archive, a file in a SavedModel's assets.extra, and a property of an ONNX model.
METADATA = "da_keras.json"


def check_format(record: dict[str, Any], path: Path) -> None:
    if record["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer da_keras. Upgrade to open it.")


def pixel_ranges(metadata: dict[str, Any]) -> Ranges:
    """The black and white of the target's deep images. A model that records none was trained with these fixed ones."""
    return metadata.get("pixel_ranges", {"uint16": FULL, "int16": FULL, "int32": FULL, "float32": (0, 1)})
