"""A folder of named values: each array is a `.npy` file, and the rest is in `values.json`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from da_keras import files
from da_keras.errors import UserError, brief
from da_keras.store.directory import read_json, write_json

_VALUES = "values.json"


def save(folder: Path, values: Mapping[str, Any]) -> None:
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    others = {name: value for name, value in values.items() if name not in arrays}
    write_json(folder / _VALUES, {**others, "arrays": sorted(arrays)})
    for name, array in arrays.items():
        with files.atomic(folder / f"{name}.npy") as temporary:
            np.save(temporary, array)


def load(folder: Path, mapped: bool = True) -> dict[str, Any]:
    """Arrays that are `mapped` are read only where they are used. Windows cannot replace their files meanwhile."""
    try:
        values = read_json(folder / _VALUES)
        paths = {name: folder / f"{name}.npy" for name in values.pop("arrays")}
        arrays = {name: np.asarray(np.load(path, "r" if mapped else None)) for name, path in paths.items()}
    except (ValueError, KeyError, EOFError, FileNotFoundError) as error:
        raise UserError(f"{folder} is damaged ({brief(error)}). Delete it and repeat the train command.") from error
    return values | arrays
