"""`predict`, which streams any number of images through any of our model formats."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from da_keras.classifier import runtimes
from da_keras.commands.output import PredictionsFile
from da_keras.data import reading
from da_keras.data.decode import UnreadableImage
from da_keras.data.entry import Entry
from da_keras.data.places import Places
from da_keras.data.unknown import known
from da_keras.errors import UserError, brief
from da_keras.progress import bar, log


def _classify(runtime: runtimes.Runtime, entries: Sequence[Entry]) -> Iterator[tuple[Entry, np.ndarray | str]]:
    """Each entry with its probabilities, or with the reason why it cannot be read."""
    for entry, result in bar(runtime.stream(entries), "Predicting", len(entries)):
        if isinstance(result, UnreadableImage):
            log.warning("Cannot read %s: %s", entry.path, brief(result))
            yield entry, brief(result)
        else:
            yield entry, result


def predict(model: Path, images: str, output: Path, places: Places) -> tuple[int, int]:
    """Writes a row per image, with an empty label if it is unreadable. Returns how many have and lack a label."""
    file = PredictionsFile(output, places.cache)
    entries, _ = reading.find(images, places)
    runtime, unreadable = runtimes.open_model(model), []

    def rows() -> Iterator[list[str]]:
        for entry, result in _classify(runtime, entries):
            if isinstance(result, str):
                unreadable.append(f"{entry.path}: {result}")
                yield [entry.name, "", "", ""]
            else:
                scores = result.max(), known(result, runtime.unknown)
                yield [entry.name, runtime.names[result.argmax()], *(f"{score:.6f}" for score in scores)]
        if len(unreadable) == len(entries):
            raise UserError(f"No image in {images} can be read. The first is {unreadable[0]}.")

    file.write(rows())
    return len(entries) - len(unreadable), len(unreadable)
