"""Checkpoints: plain arrays in a zip file, whose checksums reveal any damage."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from da_keras import files
from da_keras.progress import log

_KEEP = 2


class State(NamedTuple):
    """The variables of a stage, in the order in which they are stored.

    Attributes:
        model: weights, BatchNorm's statistics and dropout's seeds.
        loss_scale: the scalars that `mixed_float16` adds. A checkpoint resumes with or without them.
        optimizer: its step and moments.
    """

    model: Sequence[keras.Variable]
    loss_scale: Sequence[keras.Variable]
    optimizer: Sequence[keras.Variable]

    def values(self) -> list[np.ndarray]:
        return [variable.numpy() for part in self for variable in part]

    def match(self, values: Sequence[np.ndarray]) -> list[tuple[keras.Variable, np.ndarray]]:
        """Pairs the variables with stored values."""
        start, stop = len(self.model), len(values) - len(self.optimizer)
        variables, scale = [*self.model, *self.loss_scale, *self.optimizer], values[start:stop]
        if len(scale) != len(self.loss_scale) and not any(value.ndim for value in scale):
            variables, values = [*self.model, *self.optimizer], [*values[:start], *values[max(start, stop) :]]
        if [value.shape for value in values] != [tuple(variable.shape) for variable in variables]:
            raise ValueError("it belongs to another model")
        return list(zip(variables, values, strict=True))


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.npz"), reverse=True)


def save(folder: Path, values: Sequence[np.ndarray], history: np.ndarray) -> None:
    """Stores the variables' values after `len(history)` steps, and drops all but the checkpoint before."""
    path = folder / f"step-{len(history):09d}.npz"
    with files.atomic(path) as temporary:
        np.savez(temporary, *values, history=history)
    for old in [other for other in _newest_first(folder) if other <= path][_KEEP:]:
        old.unlink()


def restore(folder: Path, state: State) -> np.ndarray | None:
    """Loads the newest whole checkpoint into `state` and returns its history, if there is one."""
    for path in _newest_first(folder):
        try:
            with np.load(path, allow_pickle=False) as archive:
                history = archive["history"]
                pairs = state.match([archive[f"arr_{i}"] for i in range(len(archive) - 1)])
        except MemoryError:
            raise
        except Exception as error:  # Damage surfaces in the zip reader, in zlib or in NumPy's header parser.
            log.warning("Passing over the damaged checkpoint %s: %s", path, error)
            continue
        for variable, value in pairs:
            variable.assign(value)
        return history
    return None
