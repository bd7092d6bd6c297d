"""Exports a finished run."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from da_keras.classifier.model import Classifier
from da_keras.commands.config import Config
from da_keras.data import reading
from da_keras.data.entry import Entry
from da_keras.data.places import TFDS_PREFIX
from da_keras.errors import UserError
from da_keras.export import folder, publish
from da_keras.store.directory import RunDirectory


def add_missing(
    directory: RunDirectory, formats: Sequence[str], int8: bool, images: Sequence[Entry], classifier: Classifier | None
) -> None:
    """Publishes the formats that the model lacks, and sets an earlier model's aside. The caller holds the lock."""
    folder.set_aside_stale(directory.exported_model, directory.export)
    done = folder.published(directory.exported_model, directory.export)
    lacking = [name for name in formats if int8 and name in publish.WITH_INT8 and f"{name}_int8" not in done]
    if formats := [name for name in formats if name not in done or name in lacking]:
        publish.publish(directory.exported_model, directory.export, formats, images, int8=int8, classifier=classifier)


def export(config: Config, images: str = "") -> dict[str, Any]:
    """Exports the finished run in `config.run_dir` again, verifying on `images` or on its target."""
    directory = RunDirectory(config.run_dir)
    paths = RunDirectory.read(config.run_dir).record()["options"]
    specs = [images] if images else paths["target"]
    for spec in specs:
        if not images and not spec.startswith(TFDS_PREFIX) and not os.path.exists(spec):
            raise UserError(f"The run's target {spec} is gone. Pass --images=<folder> with images to verify on.")
    config = dataclasses.replace(config, cache_dir=config.cache_dir or paths["cache_dir"], data_dir=paths["data_dir"])
    with directory.locked():
        entries = [entry for spec in specs for entry in reading.find(spec, config.places)[0]]
        return publish.publish(directory.exported_model, directory.export, config.export, entries, int8=config.int8)
