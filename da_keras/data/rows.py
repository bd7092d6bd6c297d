"""A domain as one array, with a row of features or pixels per image."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import tensorflow as tf

from da_keras.data.entry import Entry
from da_keras.progress import bar, threaded

MEMORY_BUDGET = 2**30


@tf.function(input_signature=[tf.TensorSpec((None, None, 3), tf.uint8), tf.TensorSpec((), tf.int32)], autograph=False)
def _resize(pixels: tf.Tensor, side: tf.Tensor) -> tf.Tensor:
    with tf.device("CPU"):
        return tf.image.resize(pixels, (side, side), antialias=True)


def resize(pixels: np.ndarray, side: int) -> np.ndarray:
    """Squashes a picture to float32 `[side, side, 3]`, exactly as the classifier's first layer does."""
    return _resize(pixels, side).numpy()


def _nameless_file(folder: Path) -> IO[bytes]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=folder)
    except OSError:  # The cache is read-only.
        return tempfile.TemporaryFile()


def stack(rows: Iterable[np.ndarray], count: int, folder: Path) -> np.ndarray:
    """Stacks `count` rows: in memory, or past `MEMORY_BUDGET` in a nameless file in `folder`."""
    rows = iter(rows)
    first = next(rows)
    shape = (count, *first.shape)
    if count * first.nbytes <= MEMORY_BUDGET:
        array = np.empty(shape, first.dtype)
        array[0] = first
        for i, row in enumerate(rows, start=1):
            array[i] = row
        return array
    with _nameless_file(folder) as file:
        # Writing through the map instead would turn a full disk into a crash.
        file.write(first.tobytes())
        file.writelines(row.tobytes() for row in rows)
        file.flush()
        return np.memmap(file, first.dtype, "r", shape=shape)


def pixel_rows(entries: Sequence[Entry], side: int, folder: Path, role: str) -> np.ndarray:
    """Decodes each image once, to uint8 `[N, side, side, 3]`."""

    def load(entry: Entry) -> np.ndarray:
        return np.rint(resize(entry.pixels(side), side)).astype(np.uint8)

    return stack(bar(threaded(load, entries), f"Decoding the {role}", len(entries)), len(entries), folder)
