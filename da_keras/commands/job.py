"""The whole job: check the data, fit once, learn from any labels, write the run directory, export."""

import contextlib
import dataclasses
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import tensorflow as tf

from da_keras import files
from da_keras.annotation import answers
from da_keras.commands.config import Config
from da_keras.commands.intake import Intake
from da_keras.commands.plan import Plan
from da_keras.commands.results import Results
from da_keras.data.problem import NO_LABEL
from da_keras.fitting import strays
from da_keras.fitting.fit import fit
from da_keras.fitting.fitted import Fitted
from da_keras.fitting.labels import learn
from da_keras.fitting.sight import Sight
from da_keras.progress import log
from da_keras.store import earlier
from da_keras.store import state as storage
from da_keras.store.directory import RunDirectory
from da_keras.training import devices
from da_keras.training.recipe import Recipe
from da_keras.training.trainer import Trainer


def adapt(source: Any = None, target: Any = None, run_dir: str | Path = "", **settings: Any) -> dict[str, Any] | None:
    """Does what `python -m da_keras.train` does, with its flags as keywords. A list stands for a repeated flag.

    Returns:
        The content of `metrics.json`; `None` on a worker that is not the chief.

    Raises:
        UserError: for anything that the command would report in one line.
    """
    given = {"source": source, "target": target, "run_dir": os.fspath(run_dir), **settings}
    given = {name: value for name, value in given.items() if value is not None}
    config = Config(**given)
    config.check_paths()
    directory, cluster = RunDirectory(config.run_dir), devices.discover()
    directory.refuse_foreign()
    old = earlier.earlier_run(config)
    plan = Plan.of(Config(**{**directory.defaults(), **given, **(earlier.inherited(old, given) if old else {})}))
    with directory.locked() if cluster.is_chief else contextlib.nullcontext():
        _run(plan, given, directory, old, cluster)
    cluster.any(False)
    return directory.metrics() if cluster.is_chief else None


def _write_skipped(directory: RunDirectory, intake: Intake) -> None:
    if rows := intake.skipped():
        files.write_csv(directory.skipped, ("path", "reason"), rows)
    else:
        files.remove(directory.skipped)


def _describe(config: Config, given: Collection[str], weights: str, intake: Intake) -> dict[str, Any]:
    settings, paths = config.model_settings(), vars(config.with_absolute_paths())
    return {
        "settings": settings,
        "given": [name for name in settings if name in given],
        "weights": weights,
        "data": intake.hashes(),
        "paths": {name: paths[name] for name in ("source", "target", "cache_dir", "data_dir")},
    }


def _run(
    plan: Plan, given: Collection[str], directory: RunDirectory, old: RunDirectory | None, cluster: devices.Devices
) -> None:
    intake = Intake.read(plan.config, old)
    if cluster.is_chief and not directory.is_claimed:
        _write_skipped(directory, intake)
    intake.check_losses()
    log.info("\n".join(intake.findings()))
    problem = intake.problem()
    config, recipe = plan.resolved(problem), plan.recipe(problem)
    record = _describe(config, given, plan.backbone.weights_id, intake)
    directory.refuse_another_run(record)
    stored, known = answers.gather(directory, config.labels, intake, config.seed, allow_new=old is not None)
    sight = Sight(problem, plan.reader, cluster, config.seed, earlier.start_from(old) if old else None)
    if plan.backbone.pretrained and not directory.state.exists():
        sight.read_all()  # Claiming after this lets a failed download be retried in the same folder with --weights.
    record["strays"] = directory.record()["strays"] if directory.is_claimed else strays.find(sight)
    if record["strays"]:
        log.info("%d source images are from the target's camera. They serve as its labels.", len(record["strays"]))
        sight = dataclasses.replace(sight, problem=strays.moved(problem, record["strays"]))
    cluster.any(False)
    if cluster.is_chief:
        directory.claim(record, config.with_absolute_paths().flagfile())
        _write_skipped(directory, intake)
    cluster.any(False)
    fitted = _fit_once(directory, plan, recipe, sight)
    if not cluster.is_chief:
        return
    files.remove(directory.checkpoints)
    sight = dataclasses.replace(
        sight, problem=known.applied(sight.problem), devices=devices.Devices(tf.distribute.get_strategy())
    )
    results = Results(directory, plan, intake.with_classes(sight.problem.classes, config), sight, known)
    if known != stored:
        answers.store(directory, known, intake)
    has_labels = known.checked or (sight.problem.target.labels != NO_LABEL).any()
    stale = fitted or not directory.is_finished or directory.ledger.get("answers", "") != known.id
    if stale and (has_labels or not fitted):
        tower, outcome = (fitted.tower, fitted.outcome) if fitted else storage.load(directory.state)
        fitted = learn(sight, recipe, tower, outcome, known.checks(sight.problem))
    results.write(fitted)


def _fit_once(directory: RunDirectory, plan: Plan, recipe: Recipe, sight: Sight) -> Fitted | None:
    """Stores what fitting without labels gives, unless that is there. Returns it if it has just been trained."""
    if directory.state.exists():
        log.info("This run is trained already.")
        return None
    fitted = None
    if directory.is_finished and directory.record()["format_version"] == 1:
        tower, outcome = earlier.recalled(directory, sight)
    else:
        trainer = Trainer(sight.devices, directory.checkpoints, directory.tensorboard)
        fitted = fit(sight, plan.method, recipe, trainer, plan.config.unknown == "auto")
        tower, outcome = fitted.tower, fitted.outcome
    if sight.devices.is_chief:
        needs_trunk = tower.trunk is None and not plan.has_published_trunk
        storage.save(directory.state, tower, outcome, plan.backbone.frozen_trunk if needs_trunk else None)
    return fitted
