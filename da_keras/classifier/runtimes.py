"""Opens any of our model formats in its own runtime, behind one interface."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from da_keras.classifier.metadata import METADATA, check_format, pixel_ranges
from da_keras.classifier.model import Classifier, load_classifier
from da_keras.data.classes import Classes
from da_keras.data.decode import UnreadableImage, decode
from da_keras.data.depth import Ranges
from da_keras.data.entry import Entry
from da_keras.errors import UserError, brief
from da_keras.export import saved_model
from da_keras.features import onnx_graph
from da_keras.progress import some, threaded

_MAX_BATCH = 16
_MAX_BATCH_BYTES = 2**25


@dataclasses.dataclass(frozen=True)
class Runtime:
    """`probabilities` maps uint8 `[N, H, W, 3]` to `[N, classes]`. A SavedModel also has `from_bytes`."""

    metadata: dict[str, Any]
    probabilities: Callable[[np.ndarray], np.ndarray]
    from_bytes: Callable[[list[bytes]], dict[str, np.ndarray]] | None = None

    @property
    def names(self) -> list[str]:
        """A name for each column of probabilities."""
        return self.metadata["class_names"]

    @property
    def unknown(self) -> int | None:
        """The column for images of no class, if the model has one."""
        return self.metadata.get("unknown_column")

    @property
    def classes(self) -> Classes:
        """The source's classes, without a column that was added for `unknown`."""
        return Classes(tuple(self.names[: self.metadata.get("class_count")]), self.metadata["class_numbers"])

    @property
    def ranges(self) -> Ranges:
        return pixel_ranges(self.metadata)

    def stream(self, entries: Iterable[Entry]) -> Iterator[tuple[Entry, np.ndarray | UnreadableImage]]:
        """Each entry in turn with its probabilities, or with why it has none. Neighbours of one size share a batch."""

        def load(entry: Entry) -> tuple[Entry, np.ndarray | UnreadableImage]:
            try:
                return entry, decode(entry.path, self.metadata["side"])
            except UnreadableImage as error:
                return entry, error

        batch: list[tuple[Entry, np.ndarray]] = []

        def flush() -> Iterator[tuple[Entry, np.ndarray]]:
            if batch:
                names, images = zip(*batch, strict=True)
                yield from zip(names, self.probabilities(np.stack(images)), strict=True)
                batch.clear()

        for entry, image in threaded(load, entries):
            if isinstance(image, UnreadableImage):
                yield from flush()
                yield entry, image
                continue
            full = len(batch) >= min(_MAX_BATCH, _MAX_BATCH_BYTES / image.nbytes)
            if batch and (full or batch[0][1].shape != image.shape):
                yield from flush()
            batch.append((entry, image))
        yield from flush()


def from_keras(classifier: Classifier) -> Runtime:
    signature = [tf.TensorSpec((None, None, None, 3), tf.uint8)]
    forward = tf.function(lambda x: classifier.model(x, training=False), input_signature=signature, autograph=False)
    return Runtime(classifier.metadata, lambda images: forward(images).numpy())


def _from_saved_model(folder: Path) -> Runtime:
    metadata = json.loads((folder / "assets.extra" / METADATA).read_text(encoding="utf-8"))
    if nodes := saved_model.unservable_nodes(folder):
        raise UserError(f"The SavedModel has nodes that a classifier for TF Serving must not have: {some(nodes, 3)}.")
    loaded = tf.saved_model.load(str(folder))

    def call(signature: str, value: Any) -> dict[str, np.ndarray]:
        return {name: output.numpy() for name, output in loaded.signatures[signature](tf.constant(value)).items()}

    return Runtime(
        metadata,
        lambda images: call(saved_model.PIXELS_SIGNATURE, images)["probabilities"],
        lambda contents: call(saved_model.BYTES_SIGNATURE, contents),
    )


def _from_onnx(path: Path) -> Runtime:
    session = onnx_graph.open_session(path)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map[METADATA])
    return Runtime(metadata, lambda images: session.run(None, {"images": images})[0])


def versions(base: Path) -> list[Path]:
    """The numbered folders in a TF Serving base folder, oldest first."""
    return sorted((path for path in base.glob("*") if path.name.isdecimal()), key=lambda path: int(path.name))


def open_model(path: Path) -> Runtime:
    """Opens a run directory, a `.keras` or `.onnx` file, a SavedModel, or the newest version in its base folder."""
    if not path.exists():
        raise UserError(f"--model: {path} does not exist.")
    if path.suffix == ".keras" or (path / "run.json").exists() or (path / "model.keras").exists():
        return from_keras(load_classifier(path))
    try:
        runtime = _from_saved_model((versions(path) or [path])[-1]) if path.is_dir() else _from_onnx(path)
    except (UserError, MemoryError):
        raise
    except Exception as error:  # Each runtime and parser has exception types of its own.
        raise UserError(
            f"{path} is damaged, or is not a run directory, .keras file, SavedModel or ONNX file from da_keras "
            f"({type(error).__name__}: {brief(error)})."
        ) from error
    check_format(runtime.metadata, path)
    return runtime
