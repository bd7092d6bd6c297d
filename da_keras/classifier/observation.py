"""The one way that `predict`, `evaluate` and `monitor` pass image files through a model."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from da_keras import files
from da_keras.classifier.runtime import Runtime
from da_keras.data.decode.picture import UnreadableImage
from da_keras.data.entry import Entry
from da_keras.data.places import Places
from da_keras.errors import brief
from da_keras.progress import bar, log


class Reading(NamedTuple):
    """An image's probabilities or why it has none, and the trunk's features if the model is a Keras one."""

    entry: Entry
    result: np.ndarray | str
    features: np.ndarray | None = None


class Observed(NamedTuple):
    """The readable images, with their digests and a row each, and the others with their reasons."""

    entries: list[Entry]
    probabilities: np.ndarray
    features: np.ndarray | None
    widths: tuple[int, ...]
    unreadable: list[tuple[Entry, str]]


def stream(runtime: Runtime, entries: Sequence[Entry], places: Places, features: bool = False) -> Iterator[Reading]:
    """Each entry in turn. A Keras model reads through the feature cache, and an export runs as it would when served.

    With `features`, even a few images are read as the run's own were, so that the two can be compared.
    """
    if runtime.classifier:
        from da_keras.classifier.cached import CachedClassifier

        yield from CachedClassifier(runtime.classifier, places).stream(entries, features)
        return
    for entry, result in bar(runtime.stream(entries), "Predicting", len(entries)):
        if isinstance(result, UnreadableImage):
            log.warning("Cannot read %s: %s", entry.path, brief(result))
        yield Reading(entry, brief(result) if isinstance(result, UnreadableImage) else result)


def _with_digest(entry: Entry) -> Entry:
    return entry if entry.digest else dataclasses.replace(entry, digest=files.sha256(entry.path))


def observe(runtime: Runtime, entries: Sequence[Entry], places: Places) -> Observed:
    """All of `stream` at once, with the features, in the order of `entries`."""
    readings = list(stream(runtime, entries, places, features=True))
    read = [each for each in readings if not isinstance(each.result, str)]
    widths = runtime.classifier.widths if runtime.classifier else ()
    return Observed(
        [_with_digest(each.entry) for each in read],
        np.array([each.result for each in read], np.float32).reshape(-1, len(runtime.names)),
        np.array([each.features for each in read], np.float32).reshape(-1, sum(widths)) if widths else None,
        widths,
        [(entry, result) for entry, result, _ in readings if isinstance(result, str)],
    )
