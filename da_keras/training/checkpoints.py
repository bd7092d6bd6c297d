"""Checkpoints: plain arrays in a zip file, whose checksums reveal any damage."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from da_keras import files
from da_keras.progress import log

_KEEP = 2


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.npz"), reverse=True)


def save(folder: Path, values: Sequence[np.ndarray], history: np.ndarray) -> None:
    """Stores the variables' values after `len(history)` steps, and drops all but the checkpoint before."""
    path = folder / f"step-{len(history):09d}.npz"
    with files.atomic(path) as temporary:
        np.savez(temporary, *values, history=history)
    for old in [other for other in _newest_first(folder) if other <= path][_KEEP:]:
        old.unlink()


def restore(folder: Path, variables: Sequence[keras.Variable]) -> np.ndarray | None:
    """Loads the newest whole checkpoint into `variables` and returns its history, if there is one."""
    for path in _newest_first(folder):
        try:
            with np.load(path, allow_pickle=False) as archive:
                history = archive["history"]
                values = [archive[f"arr_{i}"] for i in range(len(archive) - 1)]
            if [value.shape for value in values] != [tuple(variable.shape) for variable in variables]:
                raise ValueError("it belongs to another model")
        except MemoryError:
            raise
        except Exception as error:  # Damage surfaces in the zip reader, in zlib or in NumPy's header parser.
            log.warning("Passing over the damaged checkpoint %s: %s", path, error)
            continue
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        return history
    return None
