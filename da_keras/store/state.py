"""Keeps a fitted tower and its outcome in a folder, so that labels can be learnt without fitting again."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import keras
import numpy as np

from da_keras import files
from da_keras.errors import UserError, brief
from da_keras.fitting.fitted import Outcome, Views
from da_keras.selection.observations import Observations, Study
from da_keras.training.tower import Tower

TRUNK = "trunk.keras"
_HEAD = "head.keras"
_OUTCOME = "outcome.json"
_RECORDS = {kind.__name__: kind for kind in (Outcome, Views, Observations, Study)}


def save(folder: Path, tower: Tower, outcome: Outcome, frozen_trunk: keras.Model | None = None) -> None:
    """`frozen_trunk` is stored too, where it could not be had again by its name."""
    with files.atomic(folder) as temporary:
        temporary.mkdir()
        arrays: list[np.ndarray] = []

        def encode(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                arrays.append(value)
                return {"$array": len(arrays) - 1}
            if dataclasses.is_dataclass(value):
                return {"$record": type(value).__name__, **vars(value)}
            return value.item()

        text = json.dumps({"outcome": outcome, "finetuned": tower.trunk is not None}, default=encode)
        files.write_text(temporary / _OUTCOME, text)
        for i, array in enumerate(arrays):
            np.save(temporary / f"{i}.npy", array)
        tower.head.save(temporary / _HEAD)
        if trunk := tower.trunk or frozen_trunk:
            trunk.save(temporary / TRUNK)


def load(folder: Path) -> tuple[Tower, Outcome]:
    def decode(value: dict[str, Any]) -> Any:
        if "$array" in value:
            return np.asarray(np.load(folder / f"{int(value['$array'])}.npy", mmap_mode="r"))
        return _RECORDS[value.pop("$record")](**value) if "$record" in value else value

    try:
        stored = json.loads((folder / _OUTCOME).read_text(encoding="utf-8"), object_hook=decode)
        trunk = keras.saving.load_model(folder / TRUNK, compile=False) if stored["finetuned"] else None
        head = keras.saving.load_model(folder / _HEAD, compile=False)
    except (ValueError, KeyError, TypeError, EOFError, FileNotFoundError) as error:
        raise UserError(f"{folder} is damaged ({brief(error)}). Delete it and repeat the train command.") from error
    return Tower(head, trunk, stored["outcome"].adapted), stored["outcome"]
