"""Exports a finished run."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from da_keras.classifier.model import Classifier
from da_keras.data import reading
from da_keras.data.decode import UnreadableImage, decode
from da_keras.data.entry import Entry
from da_keras.data.places import TFDS_PREFIX
from da_keras.errors import UserError
from da_keras.export import publish
from da_keras.runs.config import Config
from da_keras.runs.directory import RunDirectory


def _shuffled(entries: Sequence[Entry]) -> Iterator[Path]:
    return (entries[i].path for i in np.random.default_rng(0).permutation(len(entries)))


def add_missing(
    directory: RunDirectory, formats: Sequence[str], int8: bool, images: Sequence[Entry], classifier: Classifier | None
) -> None:
    """Publishes those formats that the run's model lacks. The caller holds the lock."""
    done = publish.published(directory.model, directory.export)
    int8 = int8 and "onnx_int8" not in done
    if formats := [name for name in formats if name not in done or (int8 and name == "onnx")]:
        sample = list(itertools.islice(_shuffled(images), publish.IMAGES_NEEDED))
        publish.publish(directory.model, directory.export, formats, sample, int8=int8, classifier=classifier)


def _is_readable(path: Path) -> bool:
    try:
        decode(path, side=1)
    except UnreadableImage:
        return False
    return True


def export(config: Config, images: str = "") -> dict[str, Any]:
    """Exports the finished run in `config.run_dir` again, verifying on `images` or on its target."""
    directory = RunDirectory(config.run_dir)
    paths = directory.record()["paths"]
    specs = [images] if images else paths["target"]
    for spec in specs:
        if not images and not spec.startswith(TFDS_PREFIX) and not os.path.exists(spec):
            raise UserError(f"The run's target {spec} is gone. Pass --images=<folder> with images to verify on.")
    config = dataclasses.replace(config, cache_dir=config.cache_dir or paths["cache_dir"], data_dir=paths["data_dir"])
    with directory.locked():
        entries = [entry for spec in specs for entry in reading.find(spec, config.places)[0]]
        sample = list(itertools.islice(filter(_is_readable, _shuffled(entries)), publish.IMAGES_NEEDED))
        if not sample:
            raise UserError(f"No image in {', '.join(specs)} can be read, so the export cannot be verified.")
        return publish.publish(directory.model, directory.export, config.export, sample, int8=config.int8)
