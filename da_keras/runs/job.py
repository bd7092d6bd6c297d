"""The whole job: check the data, train, write the run directory, export."""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from da_keras import files
from da_keras.classifier.model import Classifier, assemble
from da_keras.data.problem import Problem
from da_keras.evaluation.evidence import Results
from da_keras.fitting.fit import fit
from da_keras.fitting.fitted import Fitted
from da_keras.fitting.sight import Sight
from da_keras.progress import log
from da_keras.runs import exporting
from da_keras.runs.config import Config
from da_keras.runs.directory import RunDirectory
from da_keras.runs.intake import Intake
from da_keras.runs.plan import Plan
from da_keras.training import devices
from da_keras.training.trainer import Trainer


def adapt(source: Any, target: Any, run_dir: str | Path, **settings: Any) -> dict[str, Any] | None:
    """Does what `python -m da_keras.train` does, with its flags as keywords.

    Returns:
        The content of `metrics.json`; `None` on a worker that is not the chief.

    Raises:
        UserError: for anything that the command would report in one line.
    """
    given = {"source": source, "target": target, "run_dir": os.fspath(run_dir), **settings}
    Config(**given).check_paths()
    directory, cluster = RunDirectory(Config(**given).run_dir), devices.discover()
    directory.refuse_foreign()
    given = {name: value for name, value in given.items() if value is not None}
    plan = Plan.of(Config(**{**directory.defaults(), **given}))
    with directory.locked() if cluster.is_chief else contextlib.nullcontext():
        _run(plan, given, directory, cluster)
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


def _run(plan: Plan, given: Collection[str], directory: RunDirectory, cluster: devices.Devices) -> None:
    intake = Intake.read(plan.config)
    if cluster.is_chief and not directory.is_claimed:
        _write_skipped(directory, intake)
    intake.check_losses()
    log.info("\n".join(intake.findings()))
    problem = intake.problem()
    config, recipe = plan.resolved(problem), plan.recipe(problem)
    record = _describe(config, given, plan.backbone.weights_id, intake)
    directory.refuse_another_run(record)
    classifier = None
    if directory.is_finished:
        log.info("This run is trained already.")
    else:
        sight = Sight(problem, plan.reader, cluster)
        if plan.backbone.pretrained:
            _ = sight.frozen  # Claiming after this lets a failed download be retried in the same folder with --weights.
        if cluster.is_chief:
            directory.claim(record, config.with_absolute_paths().flagfile())
            _write_skipped(directory, intake)
        cluster.any(False)
        trainer = Trainer(cluster, directory.checkpoints, directory.tensorboard)
        fitted = fit(sight, plan.method, recipe, trainer, config.unknown == "auto")
        if cluster.is_chief:
            classifier = _write_results(directory, plan, intake, problem, fitted)
    if cluster.is_chief:
        files.remove(directory.checkpoints)
        exporting.add_missing(directory, config.export, config.int8, problem.target.images, classifier)


def _write_results(directory: RunDirectory, plan: Plan, intake: Intake, problem: Problem, fitted: Fitted) -> Classifier:
    classifier = assemble(fitted.tower, fitted.decision, plan.backbone, problem.classes)
    classifier.save(directory.model)
    config = plan.config
    about = {name: getattr(config, name) for name in ("source", "target", "method", "backbone", "finetune", "seed")}
    results = Results(fitted.outcome, problem, intake.targets, about)
    results.write_tables(directory.predictions, directory.comparison, directory.spot_check)
    if config.report:
        from da_keras.evaluation.report import page

        log.info("Writing the report.")
        files.write_text(directory.report, page.render(results, intake.findings()))
    directory.finish({**results.metrics(), "data_hashes": intake.hashes()})
    return classifier
