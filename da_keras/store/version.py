"""What a version of the model was made from. While that is unchanged, so is the model."""

from collections.abc import Mapping
from typing import Any

from da_keras.annotation.log import MEASURE, TEACH, Log


def inputs(content: str, log: Log, options: Mapping[str, Any]) -> dict[str, Any]:
    """`content` is the id of the images, and `options` are those of `run.json`."""
    return {
        "content": content,
        "taught": log.id(TEACH),
        "checked": log.id(MEASURE),
        "max_error": options["max_error"],
        "min_recall": options["min_recall"],
    }
