"""What is taken from a finished run: to be the source of a new one, or to go on with one of format 1."""

import dataclasses
from typing import Any

import keras
import numpy as np

from da_keras import files
from da_keras.classifier.model import load_classifier
from da_keras.commands.config import Config
from da_keras.data.classes import Classes
from da_keras.errors import UserError
from da_keras.fitting.fit import recall
from da_keras.fitting.fitted import Outcome
from da_keras.fitting.sight import Sight
from da_keras.fitting.start import Start
from da_keras.store import state as storage
from da_keras.store.directory import RunDirectory
from da_keras.training.tower import Tower


def earlier_run(config: Config) -> RunDirectory | None:
    """The run that `--source` names, if it names one."""
    runs = [run for run in map(RunDirectory, config.source) if run.is_claimed]
    if not runs:
        return None
    run, here = runs[0], RunDirectory(config.run_dir).path.resolve()
    if len(config.source) > 1:
        raise UserError(f"--source: {run.path} is a run directory, and must then be the only source.")
    if here.is_relative_to(run.path.resolve()):
        raise UserError(f"--run_dir must lie outside {run.path}, which stays as it is. To add labels, pass --labels.")
    if not (run.is_finished and run.taught_features.exists()):
        raise UserError(
            f"--source: {run.path} is unfinished, or lacks what it learnt of its source, as runs of version 0.3 do. "
            "Repeat its own train command once, which adds that and leaves a finished model as it is."
        )
    return run


def inherited(run: RunDirectory, given: dict[str, Any]) -> dict[str, Any]:
    """The settings that make the trunk of the new run that of the old, whose features it stored."""
    old = run.record()["settings"]
    settings = {name: old[name] for name in ("backbone", "image_size", "whole_frame")} | {"finetune": False}
    trunk = run.state / storage.TRUNK
    stored = {"backbone": str(trunk.absolute())} if trunk.exists() else {}
    for name, value in settings.items():
        if given.get(name, value) not in (value, stored.get(name, value)):
            raise UserError(f"--{name} must be {value}: a run as the source holds features only, those of its trunk.")
    return {**settings, **stored, "weights": ""}


def classes_of(run: RunDirectory) -> Classes:
    with np.load(run.taught_features) as taught:
        return Classes(tuple(taught["class_names"].tolist()))


def remember(run: RunDirectory, features: np.ndarray, given: np.ndarray, classes: Classes) -> None:
    """Stores those target rows that were given a class, for a later run to count among its source."""
    with files.atomic(run.taught_features) as temporary:
        np.savez(temporary, features=features[given >= 0], labels=given[given >= 0], class_names=classes.names)


def start_from(run: RunDirectory) -> Start:
    seen = storage.load(run.state)[1].seen
    with np.load(run.taught_features) as taught:
        features, labels = np.concatenate([seen.source, taught["features"]]), np.append(seen.labels, taught["labels"])
    origins = np.append(seen.origins, np.full(len(labels) - len(seen.labels), seen.origins.max() + 1))
    head = _deployed_tower(run).head
    return Start(features, labels.astype(np.int32), origins, Tower(head, adapted=False), "the deployed model")


def _deployed_tower(run: RunDirectory) -> Tower:
    """The head of the run's model, with its trunk if that was fine-tuned."""
    trunk, head = (layer for layer in load_classifier(run.model).network.layers if isinstance(layer, keras.Model))
    return Tower(head, trunk if run.record()["settings"]["finetune"] else None)


def recalled(run: RunDirectory, sight: Sight) -> tuple[Tower, Outcome]:
    """The state that a run of format 1 did not store, from its model and its images."""
    metrics, problem = run.metrics(), sight.problem
    adapted = metrics["method"] != "source_only" and not metrics["verdict"].startswith("Not adapted")
    tower = dataclasses.replace(_deployed_tower(run), adapted=adapted)
    before = {row["sha256"]: problem.classes.index[row["source_only"]] for row in files.read_csv(run.comparison)}
    baseline = np.array([before[image.digest] for image in problem.target.images])
    return tower, recall(sight, tower, metrics["temperature"], baseline, metrics["baseline"])
