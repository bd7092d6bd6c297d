"""Compares an export, reloaded in its own runtime, with the Keras model on real images."""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from da_keras.classifier.runtimes import Runtime
from da_keras.data.decode import as_jpeg_or_png, decode, to_png
from da_keras.errors import UserError

PIXELS_TOLERANCE = 1e-3
# The two decoders may round CMYK and transparency to neighbouring levels.
BYTES_TOLERANCE = 2e-2
_MAX_FILE_PIXELS = 25_000_000


class Reference:
    """Some image files, and what the Keras model makes of them."""

    def __init__(self, keras: Runtime, paths: Sequence[Path]) -> None:
        self.names = keras.names
        self.contents, self.images = [], []
        for path in paths:
            image = decode(path, keras.metadata["side"])
            step = int(np.ceil(np.sqrt(image.size / 3 / _MAX_FILE_PIXELS)))
            self.images.append(np.ascontiguousarray(image[::step, ::step]))
            self.contents.append(to_png(self.images[-1]) if step > 1 else as_jpeg_or_png(path, image))
        self.batches = [image[None] for image in self.images]
        # A batch of two that is not square shows that the batch and both sides are dynamic.
        small = np.asarray(Image.fromarray(self.images[0]).resize((97, 61)))
        self.batches.append(np.stack([small, small[::-1]]))
        self.expected = np.concatenate([keras.probabilities(batch) for batch in self.batches])

    def verify(self, name: str, runtime: Runtime) -> dict[str, Any]:
        """Returns the measured parity, or raises `UserError`."""
        found = np.concatenate([runtime.probabilities(batch) for batch in self.batches])
        parity = {"images": len(self.images), "max_difference": _compare(name, found, self.expected, PIXELS_TOLERANCE)}
        if runtime.from_bytes:
            outputs, expected = runtime.from_bytes(self.contents), self.expected[: len(self.contents)]
            parity["max_difference_from_bytes"] = _compare(name, outputs["probabilities"], expected, BYTES_TOLERANCE)
            labels = [self.names[i].encode() for i in outputs["probabilities"].argmax(axis=1)]
            if list(outputs["label"]) != labels:
                raise UserError(f"The {name} export names the wrong classes. Nothing was published.")
        return parity


def _compare(name: str, found: np.ndarray, expected: np.ndarray, tolerance: float) -> float:
    difference = float(np.abs(found - expected).max()) if found.shape == expected.shape else np.inf
    if not difference <= tolerance:
        raise UserError(
            f"The {name} export's probabilities differ from the Keras model's by {difference:.2g}, more than "
            f"{tolerance}. Nothing was published."
        )
    return difference


def latency_ms(runtime: Runtime, batch_size: int = 1, repeats: int = 5) -> float:
    """The median time of a call on pixels of the model's own size, after a call on one image to warm up."""
    side = runtime.metadata["side"]
    images = np.random.default_rng(0).integers(0, 256, (batch_size, side, side, 3), np.uint8)
    runtime.probabilities(images[:1])
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        runtime.probabilities(images)
        times.append(1000 * (time.perf_counter() - start))
    return round(statistics.median(times), 2)
