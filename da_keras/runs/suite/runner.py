"""Runs tasks x methods x seeds. Each result is a file, so a repeated command computes only what is missing."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import da_keras
from da_keras import files
from da_keras.data.benchmarks import BENCHMARKS
from da_keras.data.places import TFDS_PREFIX
from da_keras.errors import check_choice
from da_keras.evaluation.evidence import Results
from da_keras.fitting.fit import fit
from da_keras.fitting.sight import Sight
from da_keras.progress import log
from da_keras.runs.config import Config
from da_keras.runs.intake import Intake
from da_keras.runs.plan import Plan
from da_keras.runs.suite.published import TASKS
from da_keras.training import devices
from da_keras.training.trainer import Trainer

# The accuracy of each seed, by method and task.
Accuracies = dict[str, dict[str, list[float]]]


@functools.cache
def code_id() -> str:
    """Changes with the package's source, so that no result outlives the code that gave it."""
    return files.fingerprint([files.sha256(path) for path in sorted(Path(da_keras.__file__).parent.rglob("*.py"))])


def _spec(dataset: str, initial: str) -> str:
    return f"{TFDS_PREFIX}{dataset}/" + next(name for name in BENCHMARKS[dataset].domains if name[0] == initial.lower())


def accuracy(plan: Plan, intake: Intake, folder: Path) -> float:
    """The target accuracy that `train` would report, from `folder` if it is there."""
    problem = intake.problem()
    settings = plan.resolved(problem).model_settings()
    identity = [code_id(), settings, plan.recipe(problem).precision, plan.backbone.weights_id, intake.hashes()]
    path = folder / "results" / f"{files.fingerprint(identity)[:24]}.json"
    with contextlib.suppress(FileNotFoundError, ValueError):
        return json.loads(path.read_text(encoding="utf-8"))["accuracy"]
    cluster, work = devices.discover(), folder / "unfinished" / path.stem
    # Frozen runs take seconds, and are not worth a checkpoint.
    trainer = Trainer(cluster, work / "checkpoints", work / "logs") if plan.config.finetune else Trainer(cluster)
    outcome = fit(
        Sight(problem, plan.reader, cluster), plan.method, plan.recipe(problem), trainer, plan.config.unknown == "auto"
    ).outcome
    rows, truth = Results(outcome, problem, intake.targets, {}).labelled
    result = 100 * float(np.mean(outcome.probabilities.argmax(axis=1)[rows] == truth))
    if cluster.is_chief:
        files.write_json(path, {"accuracy": result, "settings": settings})
        files.remove(work)
    return result


def run(
    config: Config, dataset: str, tasks: Sequence[str], methods: Sequence[str], seeds: Sequence[int], folder: Path
) -> Accuracies:
    check_choice("dataset", dataset, TASKS)
    for task in tasks:
        check_choice("tasks", task, TASKS[dataset].split())
    plans = [Plan.of(dataclasses.replace(config, method=method, seed=seed)) for seed in seeds for method in methods]
    results: Accuracies = {method: {} for method in methods}
    for task in (task for task in TASKS[dataset].split() if task in tasks or not tasks):
        source, target = (_spec(dataset, initial) for initial in task.split("-"))
        intake = Intake.read(dataclasses.replace(config, source=(source,), target=(target,)))
        intake.check_losses()
        for plan in plans:
            result = accuracy(plan, intake, folder)
            results[plan.config.method].setdefault(task, []).append(result)
            log.info("%s %s seed %d: %.1f", task, plan.config.method, plan.config.seed, result)
    return results
