"""The run directory. Only this module knows its file names, its states and its older formats."""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from da_keras import files
from da_keras.classifier.metadata import FORMAT_VERSION, check_format
from da_keras.errors import UserError
from da_keras.progress import log, some

_LOCK = ".da_keras.lock"

# The defaults of format 1, which did not record whether a setting was given. Those not listed depended on others.
_FORMAT_1_DEFAULTS = {
    "method": "auto",
    "backbone": "dinov2_small",
    "seed": 0,
    "flip": False,
    "warm_start": True,
    "new_layer_multiplier": 10.0,
    "momentum": 0.9,
    "weight_decay": 5e-4,
    "dropout": 0.5,
    "coral_weight": 3.0,
    "mmd_weight": 3.0,
    "entropy_weight": 0.2,
    "align_layers": ["fc7", "fc8"],
    "ramp": 1.0,
    "exact_features": False,
}
# How format 1 behaved where there is now a setting.
_FORMAT_1_BEHAVIOUR = {"whole_frame": False, "unknown": "never", "optimizer": "sgd", "augment": False}


def _from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    settings = {name: value for name, value in record["settings"].items() if name not in ("precision", "xla")}
    paths = record["paths"]
    # Its labels served the score alone, and are read by other rules now.
    target = {part: value for part, value in record["data"]["target"].items() if part != "labels"}
    return {
        **record,
        "settings": {**_FORMAT_1_BEHAVIOUR, **settings},
        "given": [name for name, value in settings.items() if value != _FORMAT_1_DEFAULTS.get(name, value)],
        "strays": [],
        "data": {**record["data"], "target": target},
        "paths": {**paths, "source": [paths["source"]], "target": [paths["target"]]},
    }


def _format_1_paths(paths: dict[str, Any]) -> dict[str, Any]:
    return {**paths, "source": paths["source"][0], "target": paths["target"][0]}


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        check_format(content, path)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged, or was not written by da_keras. Restore it from a copy.") from error
    return content


class RunDirectory:
    """A folder that is first free, then claimed by `run.json`, and at last finished by `metrics.json`."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.record_file = self.path / "run.json"
        self.flags = self.path / "flags.cfg"
        self.skipped = self.path / "skipped.csv"
        self.checkpoints = self.path / "checkpoints"
        self.tensorboard = self.path / "tensorboard"
        self.model = self.path / "model.keras"
        self.predictions = self.path / "predictions.csv"
        self.comparison = self.path / "comparison.csv"
        self.spot_check = self.path / "spot_check.csv"
        self.evidence = self.path / "evidence.json"
        self.report = self.path / "report.html"
        self.metrics_file = self.path / "metrics.json"
        self.taught = self.path / "taught.csv"
        self.checked = self.path / "checked.csv"
        self.to_label = self.path / "to_label.csv"
        self.label_page = self.path / "label.html"
        self.student = self.path / "student.keras"
        self.state = self.path / "state"
        self.taught_features = self.state / "taught.npz"
        self._ledger = self.path / "ledger.json"
        self._kept = self.path / "kept"
        self.reference = self.path / "reference.npz"
        self.export = self.path / "export"

    @property
    def is_claimed(self) -> bool:
        return self.record_file.exists()

    @property
    def is_finished(self) -> bool:
        return all(path.exists() for path in (self.model, self.predictions, self.metrics_file))

    @property
    def exported_model(self) -> Path:
        return self.student if self.student.exists() else self.model

    @property
    def ledger(self) -> dict[str, Any]:
        """What changes from round to round: the tables' hashes, the images `asked` for, and what the model has had."""
        return _read_json(self._ledger) if self._ledger.exists() else {}

    def note(self, **values: Any) -> None:
        if any(self.ledger.get(name) != value for name, value in values.items()):
            files.write_json(self._ledger, {**self.ledger, **values, "format_version": FORMAT_VERSION})

    def is_edited(self, path: Path) -> bool:
        """Whether a table is there, and is not known to be as it was written."""
        return path.exists() and files.sha256(path) != self.ledger.get("tables", {}).get(path.name)

    def _keep(self, path: Path) -> Path:
        self._kept.mkdir(exist_ok=True)
        names = (self._kept / f"{path.stem}.{number}{path.suffix}" for number in itertools.count(1))
        return Path(shutil.copy(path, next(name for name in names if not name.exists())))

    def write_table(self, path: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """Writes a CSV file. If someone has changed the one that is there, a copy of it is kept."""
        if self.is_edited(path):
            log.info("Your %s is kept as %s.", path.name, self._keep(path))
        files.write_csv(path, header, rows)
        self.note(tables={**self.ledger.get("tables", {}), path.name: files.sha256(path)})

    def keep_model(self) -> None:
        """Keeps a copy of a model from an earlier release, which this one could not make again."""
        if self.is_finished and self.metrics()["format_version"] < FORMAT_VERSION:
            self._keep(self.model)

    def record(self) -> dict[str, Any]:
        """What the run was started with: `settings`, which of them were `given`, `weights`, `data` and `paths`."""
        if not self.is_claimed:
            raise UserError(f"{self.path} is not a run directory: it has no {self.record_file.name}.")
        record = _read_json(self.record_file)
        return _from_format_1(record) if record["format_version"] == 1 else record

    def metrics(self) -> dict[str, Any]:
        try:
            return _read_json(self.metrics_file)
        except UserError as error:
            raise UserError(f"{self.metrics_file} is damaged. Delete it and repeat the train command.") from error

    def defaults(self) -> dict[str, Any]:
        """The settings that the run got by default. They stay its defaults, whatever those of a later release are."""
        record = self.record() if self.is_claimed else {"settings": {}}
        return {name: value for name, value in record["settings"].items() if name not in record["given"]}

    def refuse_foreign(self) -> None:
        """Stops if the folder holds anything but a run."""
        if self.is_claimed:
            self.record()
        elif self.path.exists():
            names = {name for name in os.listdir(self.path) if not name.startswith(files.TEMPORARY_PREFIX)}
            # A run that stopped at its input check has left these.
            ours = {_LOCK, self.skipped.name} if _LOCK in names else set()
            if foreign := sorted(names - ours - {".DS_Store"}):
                raise UserError(
                    f"{self.path} holds files that are not a run's ({some(foreign)}). Choose another --run_dir."
                )

    def refuse_another_run(self, record: dict[str, Any]) -> None:
        """Stops, saying what differs, if the folder was started with other settings, weights or data."""
        if not self.is_claimed:
            return
        old = self.record()
        # A file may have moved. Untrained networks have no checkpoint to be told apart by.
        same_checkpoint = old["weights"] == record["weights"] and not old["weights"].startswith("untrained")
        differences = [
            f"--{name} was {was} and is now {record['settings'][name]}"
            for name, was in old["settings"].items()
            if was != record["settings"].get(name, was) and not (name == "backbone" and same_checkpoint)
        ]
        if old["weights"] != record["weights"]:
            differences.append("the starting weights differ")
        for role, hashes in old["data"].items():
            if changed := next((part for part in hashes if hashes[part] != record["data"][role].get(part)), None):
                differences.append(f"the {role}'s {'file names' if changed == 'names' else changed} differ")
        if differences:
            raise UserError(f"{self.path} holds another run: {'; '.join(differences)}. Choose another --run_dir.")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes out, and clears what a killed one left half written."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / _LOCK, timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout as error:
            raise UserError(f"Another process is working in {self.path}.") from error
        try:
            for parent in (self.path, self.export):
                for leftover in parent.glob(f"{files.TEMPORARY_PREFIX}*"):
                    files.remove(leftover)
            yield
        finally:
            lock.release()

    def claim(self, record: dict[str, Any], flagfile: str) -> None:
        """A run that is claimed already only learns where its data is now."""
        if self.is_claimed:
            stored = _read_json(self.record_file)
            paths = _format_1_paths(record["paths"]) if stored["format_version"] == 1 else record["paths"]
            files.write_json(self.record_file, {**stored, "paths": paths})
        else:
            files.write_json(self.record_file, {"format_version": FORMAT_VERSION, **record})
        if not self.flags.exists():
            files.write_text(self.flags, flagfile)

    def finish(self, metrics: dict[str, Any]) -> None:
        files.write_json(self.metrics_file, {"format_version": FORMAT_VERSION, **metrics})
