"""The description that travels inside every model file, and the version of all that we store."""

from pathlib import Path
from typing import Any

from da_keras.errors import UserError

FORMAT_VERSION = 2
# A member of the .keras archive, a file in a SavedModel's assets.extra, and a property of an ONNX model.
METADATA = "da_keras.json"


def check_format(record: dict[str, Any], path: Path) -> None:
    if record["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer da_keras. Upgrade to open it.")
