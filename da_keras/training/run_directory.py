"""The run directory: who owns it, who may write to it, and whether it is finished."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from da_keras import files
from da_keras.config import Config
from da_keras.errors import UserError
from da_keras.progress import some

FORMAT_VERSION = 1

_RECORD = "run.json"
_LOCK = ".da_keras.lock"
_RESULTS = ("model.keras", "predictions.csv", "metrics.json")


def check_format(record: dict[str, Any], path: Path) -> None:
    if record["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer da_keras. Upgrade to open it.")


def read_record(folder: Path) -> dict[str, Any]:
    """What the run was started with: `settings`, `weights`, `data` and `paths`."""
    try:
        record = json.loads((folder / _RECORD).read_text(encoding="utf-8"))
        check_format(record, folder)
    except FileNotFoundError as error:
        raise UserError(f"{folder} is not a run directory: it has no {_RECORD}.") from error
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise UserError(f"{folder / _RECORD} is damaged, or is not the record of a run.") from error
    return record


def refuse_foreign(folder: Path) -> None:
    """Stops if the folder holds anything but a run."""
    if (folder / _RECORD).exists():
        read_record(folder)
    elif folder.exists():
        names = {name for name in os.listdir(folder) if not name.startswith(files.TEMPORARY_PREFIX)}
        # A run that stopped at its input check has left these.
        ours = {_LOCK, "skipped.csv"} if _LOCK in names else set()
        if foreign := sorted(names - ours - {".DS_Store"}):
            raise UserError(f"{folder} holds files that are not a run's ({some(foreign)}). Choose another --run_dir.")


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other processes out, and clears what a killed one left half written."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / _LOCK, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise UserError(f"Another process is working in {folder}.") from error
    try:
        for parent in (folder, folder / "export"):
            for leftover in parent.glob(f"{files.TEMPORARY_PREFIX}*"):
                files.remove(leftover)
        yield
    finally:
        lock.release()


def describe(config: Config, weights: str, data: dict[str, dict[str, str]]) -> dict[str, Any]:
    config = config.with_absolute_paths()
    paths = {name: getattr(config, name) for name in ("source", "target", "cache_dir", "data_dir")}
    settings = config.model_settings()
    return {"format_version": FORMAT_VERSION, "settings": settings, "weights": weights, "data": data, "paths": paths}


def refuse_another_run(folder: Path, record: dict[str, Any]) -> None:
    """Stops, saying what differs, if the folder was started with other settings, weights or data."""
    if not (folder / _RECORD).exists():
        return
    old = read_record(folder)
    differences = [
        f"--{name} was {was} and is now {record['settings'][name]}"
        for name, was in old["settings"].items()
        if was != record["settings"].get(name, was)
    ]
    if old["weights"] != record["weights"]:
        differences.append("the starting weights differ")
    for role, hashes in record["data"].items():
        if changed := next((part for part in hashes if hashes[part] != old["data"][role][part]), None):
            differences.append(f"the {role}'s {'file names' if changed == 'names' else changed} differ")
    if differences:
        raise UserError(f"{folder} holds another run: {'; '.join(differences)}. Choose another --run_dir.")


def claim(folder: Path, record: dict[str, Any], config: Config) -> None:
    files.write_json(folder / _RECORD, record)
    files.write_text(folder / "flags.cfg", config.with_absolute_paths().flagfile())


def is_claimed(folder: Path) -> bool:
    return (folder / _RECORD).exists()


def is_finished(folder: Path) -> bool:
    return all((folder / name).exists() for name in _RESULTS)
