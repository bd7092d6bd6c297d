"""Compares an export, reloaded in its own runtime, with the Keras model on real images and a blank frame."""

import io
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from da_keras.classifier.runtime import Outputs, Runtime
from da_keras.data.decode import decode, to_png
from da_keras.data.decode.formats import JPEG_SIGNATURE, PNG_SIGNATURE
from da_keras.data.entry import Entry
from da_keras.data.unknown import known
from da_keras.errors import UserError
from da_keras.features.precision import true_float32
from da_keras.progress import log

PIXELS_TOLERANCE = 1e-3
# The two decoders may round colour profiles, CMYK and transparency to neighbouring levels.
BYTES_TOLERANCE = 2e-2
_MAX_PIXELS = 4_000_000

# The part of an export that follows the trunk, from its features to all outputs.
Head = Callable[[np.ndarray], Outputs]


def _joined(results: Sequence[Outputs]) -> Outputs:
    return {key: np.concatenate([result[key] for result in results]) for key in results[0]}


def _compare(name: str, keras: Runtime, outputs: Outputs, expected: np.ndarray) -> float:
    """The largest difference, if it is tolerable."""
    wanted = {"probabilities": expected, "known": known(expected, keras.unknown)}
    wanted |= {"confidence": expected.max(axis=1)} if "confidence" in outputs else {}
    # Near a threshold or a tie, close probabilities may rightly decide otherwise. So decisions must follow their own.
    wanted |= {"review": keras.review(outputs["probabilities"])} if keras.review else {}
    gaps = []
    for key, values in wanted.items():
        gaps.append(float(np.abs(outputs[key] - values).max()) if outputs[key].shape == values.shape else np.inf)
        if not gaps[-1] <= PIXELS_TOLERANCE:
            raise UserError(
                f"The {name} export's values of {key} differ from the Keras model's by {gaps[-1]:.2g}, more than "
                f"{PIXELS_TOLERANCE}. Nothing was published."
            )
    labels = [keras.names[i].encode() for i in outputs["probabilities"].argmax(axis=1)]
    if list(outputs.get("label", labels)) != labels:
        raise UserError(f"The {name} export names the wrong classes. Nothing was published.")
    return max(gaps)


def verify_head(name: str, keras: Runtime, head: Head, features: np.ndarray) -> dict[str, Any]:
    """Returns the measured parity of an export whose trunk was verified before, or raises `UserError`."""
    assert keras.classifier
    with true_float32():
        expected = keras.classifier.head(features, training=False).numpy()
    outputs = _joined([head(row[None]) for row in features])
    return {"images": len(features), "max_difference": _compare(name, keras, outputs, expected)}


class Reference:
    """Some readable images, and what the Keras model makes of them."""

    def __init__(self, keras: Runtime, entries: Sequence[Entry]) -> None:
        self.keras, self.batches, self.files = keras, [], []
        for row, (entry, image) in enumerate(keras.pictures(entries)):
            assert isinstance(image, np.ndarray), entry
            step = int(np.ceil(np.sqrt(image.size / 3 / _MAX_PIXELS)))
            self.batches.append(np.ascontiguousarray(image[None, ::step, ::step]))
            if step == 1 and (data := entry.read_bytes()).startswith((JPEG_SIGNATURE, PNG_SIGNATURE)):
                self.files.append((row, entry, data))
        self.count = len(self.batches)
        # A batch that is not square shows that the batch and both sides are dynamic.
        Image.fromarray(self.batches[0][0]).resize((97, 61)).save(jpeg := io.BytesIO(), "JPEG")
        small = decode(jpeg.getvalue())
        self.batches.append(np.stack([small, np.zeros_like(small)]))
        self.plain_files = [jpeg.getvalue(), to_png(np.zeros_like(small))]
        with true_float32():
            self.expected = np.concatenate([keras.probabilities(batch) for batch in self.batches])

    def verify(self, name: str, runtime: Runtime) -> dict[str, Any]:
        """Returns the measured parity, or raises `UserError`."""
        assert runtime.outputs
        with true_float32():
            outputs = _joined([runtime.outputs(batch) for batch in self.batches])
            parity = {"images": self.count, "max_difference": _compare(name, self.keras, outputs, self.expected)}
            if runtime.from_bytes:
                plain = _compare(name, self.keras, runtime.from_bytes(self.plain_files), self.expected[self.count :])
                gaps = [self._gap_from_file(runtime.from_bytes, *file) for file in self.files]
                parity["max_difference_from_bytes"] = max([plain, *(gap for gap in gaps if gap is not None)])
                parity["files_refused"] = gaps.count(None)
        return parity

    def _gap_from_file(self, from_bytes: Any, row: int, entry: Entry, data: bytes) -> float | None:
        """`None` if the graph refuses the file. What is odd about one file is no reason to hold back the export."""
        try:
            gap = float(np.abs(from_bytes([data])["probabilities"] - self.expected[row]).max())
        except tf.errors.OpError:
            log.warning("serving_default refuses %s. Send such images to serving_pixels.", entry.path)
            return None
        if gap > BYTES_TOLERANCE:
            log.warning("On %s serving_default is off by %.2g. Send such images to serving_pixels.", entry.path, gap)
        return gap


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
