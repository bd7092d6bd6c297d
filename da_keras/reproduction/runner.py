"""Runs tasks x methods x seeds. Each result is a file, so a repeated command computes only what is missing."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import da_keras
from da_keras import defaults, experiment, files
from da_keras.backbones.backbone import Backbone
from da_keras.config import TFDS_PREFIX, Config, check_choice
from da_keras.data import domain
from da_keras.data.benchmarks import BENCHMARKS
from da_keras.data.classes import Classes
from da_keras.methods import METHODS
from da_keras.methods.task import Task, Tower
from da_keras.progress import log
from da_keras.reproduction.published import TASKS
from da_keras.training import devices
from da_keras.training.loop import Trainer

# The accuracy of each seed, by method and task.
Accuracies = dict[str, dict[str, list[float]]]


def _spec(dataset: str, initial: str) -> str:
    return f"{TFDS_PREFIX}{dataset}/" + next(name for name in BENCHMARKS[dataset].domains if name[0] == initial.lower())


def share_baseline(task: Task, source: domain.Domain, baselines: dict[str, Tower]) -> None:
    """Trains a frozen source-only model once for all targets and methods, on which it does not depend."""
    if not task.config.finetune:
        key = files.fingerprint(
            [source.hashes(), task.inputs.source.shape, {**task.config.model_settings(), "method": None}]
        )
        if key not in baselines:
            baselines[key] = task.baseline
        task.baseline = baselines[key]


def accuracy(
    config: Config,
    source: domain.Domain,
    target: domain.Domain,
    classes: Classes,
    folder: Path,
    baselines: dict[str, Tower],
) -> float:
    """The target accuracy of one resolved `config` at its last step, from `folder` if it is there."""
    identity = [
        da_keras.__version__,
        config.model_settings(),
        Backbone(config).weights_id,
        source.hashes(),
        target.hashes(),
    ]
    path = folder / "results" / f"{files.fingerprint(identity)[:24]}.json"
    with contextlib.suppress(FileNotFoundError, ValueError):
        return json.loads(path.read_text(encoding="utf-8"))["accuracy"]
    cluster, work = devices.discover(), folder / "unfinished" / path.stem
    # Frozen runs take seconds, and are not worth a checkpoint.
    trainer = Trainer(cluster, work if config.finetune else None)
    task = experiment.prepare(config, source.labelled, target.unlabelled, classes, trainer)
    if config.method in ("source_only", "auto"):
        share_baseline(task, source, baselines)
    tower = METHODS[config.method].run(task)
    labels = tower.outputs(task.features(tower, "target")).argmax(axis=1)
    predicted = {entry.digest: classes.names[label] for entry, label in zip(target.unlabelled, labels, strict=True)}
    result = 100 * float(np.mean([predicted[entry.digest] == entry.label for entry in target.entries if entry.label]))
    if cluster.is_chief:
        files.write_json(path, {"accuracy": result, "settings": task.config.model_settings()})
        files.remove(work)
    return result


def run(
    config: Config, dataset: str, tasks: Sequence[str], methods: Sequence[str], seeds: Sequence[int], folder: Path
) -> Accuracies:
    check_choice("dataset", dataset, TASKS)
    for task in tasks:
        check_choice("tasks", task, TASKS[dataset].split())
    configs = [defaults.resolve(dataclasses.replace(config, method=m, seed=seed)) for seed in seeds for m in methods]
    read_source = functools.cache(lambda initial: domain.read_source(_spec(dataset, initial), config))
    baselines: dict[str, Tower] = {}
    results: Accuracies = {method: {} for method in methods}
    for task in (task for task in TASKS[dataset].split() if task in tasks or not tasks):
        source, classes = read_source(task[0])
        target = domain.read_target(_spec(dataset, task[-1]), classes, config)
        source.check_losses("source", keep_classes=True)
        target.check_losses("target", keep_classes=False)
        for each in configs:
            result = accuracy(each, source, target, classes, folder, baselines)
            results[each.method].setdefault(task, []).append(result)
            log.info("%s %s seed %d: %.1f", task, each.method, each.seed, result)
    return results
