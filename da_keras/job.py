"""The whole job: check the data, train, write the run directory, export."""

import contextlib
import dataclasses
import itertools
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from da_keras import classifier, defaults, experiment, files
from da_keras.backbones.backbone import Backbone
from da_keras.config import TFDS_PREFIX, Config
from da_keras.data import domain, summary
from da_keras.data.classes import Classes
from da_keras.data.decode import UnreadableImage, decode
from da_keras.data.domain import Domain
from da_keras.errors import UserError
from da_keras.export import publish
from da_keras.progress import log
from da_keras.results import Results
from da_keras.training import devices, run_directory
from da_keras.training.loop import Trainer


def adapt(source: str | Path, target: str | Path, run_dir: str | Path, **settings: Any) -> dict[str, Any] | None:
    """Does what `python -m da_keras.train` does, with its flags as keywords.

    Returns:
        The content of `metrics.json`; `None` on a worker that is not the chief.

    Raises:
        UserError: for anything that the command would report in one line.
    """
    config = Config(os.fspath(source), os.fspath(target), os.fspath(run_dir), **settings)
    config.check_paths()
    return run(config)


def _write_skipped(folder: Path, *domains: Domain) -> None:
    rows = [(str(entry.path), reason) for each in domains for entry, reason in each.skipped]
    if rows:
        files.write_csv(folder / "skipped.csv", ("path", "reason"), dict.fromkeys(rows))
    else:
        files.remove(folder / "skipped.csv")


def _read_domains(config: Config, may_write: bool) -> tuple[Domain, Domain, Classes]:
    source, classes = domain.read_source(config.source, config)
    target = domain.read_target(config.target, classes, config)
    if may_write:
        _write_skipped(Path(config.run_dir), source, target)
    source.check_losses("source", keep_classes=True)
    target.check_losses("target", keep_classes=False)
    return source, target, classes


def run(config: Config) -> dict[str, Any] | None:
    config = defaults.resolve(config)
    folder, cluster = Path(config.run_dir), devices.discover()
    run_directory.refuse_foreign(folder)
    with run_directory.locked(folder) if cluster.is_chief else contextlib.nullcontext():
        source, target, classes = _read_domains(config, cluster.is_chief and not run_directory.is_claimed(folder))
        findings = summary.summarise(source, target, classes)
        log.info("\n".join(findings))
        config = defaults.with_steps(config, max(len(source.labelled), len(target.unlabelled)))
        record = run_directory.describe(
            config, Backbone(config).weights_id, {"source": source.hashes(), "target": target.hashes()}
        )
        run_directory.refuse_another_run(folder, record)
        model = None
        if run_directory.is_finished(folder):
            log.info("This run is trained already.")
        else:
            task = experiment.prepare(config, source.labelled, target.unlabelled, classes, Trainer(cluster, folder))
            if cluster.is_chief:
                # Claiming this late lets a failed download be retried in the same folder with --weights.
                run_directory.claim(folder, record, config)
                _write_skipped(folder, source, target)
            cluster.any(False)
            baseline, adapted = experiment.solve(task)
            if cluster.is_chief:
                adapted = experiment.settle_close_calls(task, adapted, target.unlabelled)
                # A model that was not adapted must not differ from its baseline in any label.
                results = Results(
                    task, classes, target, adapted if adapted.tower.head is baseline.tower.head else baseline, adapted
                )
                model = _write_results(folder, results, record["data"], findings)
        if cluster.is_chief:
            files.remove(folder / "checkpoints")
            _export_missing(config, target, model)
    cluster.any(False)
    return json.loads((folder / "metrics.json").read_text(encoding="utf-8")) if cluster.is_chief else None


def _write_results(
    folder: Path, results: Results, hashes: dict[str, Any], findings: list[str]
) -> classifier.Classifier:
    adapted = results.adapted
    model = classifier.assemble(adapted.tower, results.task.backbone, results.classes, adapted.temperature)
    model.save(folder / "model.keras")
    results.write_tables(folder)
    if results.task.config.report:
        from da_keras.report import page

        log.info("Writing the report.")
        files.write_text(folder / "report.html", page.render(results, findings))
    files.write_json(folder / "metrics.json", results.metrics(hashes))  # Last, since it marks the run as finished.
    return model


def _export_missing(config: Config, target: Domain, model: classifier.Classifier | None) -> None:
    folder = Path(config.run_dir)
    done = publish.published(folder)
    int8 = config.int8 and "onnx_int8" not in done
    if formats := [name for name in config.export if name not in done or (int8 and name == "onnx")]:
        images = [entry.path for entry in target.unlabelled[: publish.IMAGES_NEEDED]]
        publish.publish(folder, formats, images, int8=int8, classifier=model)


def _is_readable(path: Path) -> bool:
    try:
        decode(path, side=1)
    except UnreadableImage:
        return False
    return True


def export(config: Config, images: str = "") -> dict[str, Any]:
    """Exports the finished run in `config.run_dir` again, verifying on `images` or on its target."""
    folder = Path(config.run_dir)
    paths = run_directory.read_record(folder)["paths"]
    spec = images or paths["target"]
    if not images and not spec.startswith(TFDS_PREFIX) and not os.path.exists(spec):
        raise UserError(f"The run's target {spec} is gone. Pass --images=<folder> with images to verify on.")
    config = dataclasses.replace(config, cache_dir=config.cache_dir or paths["cache_dir"], data_dir=paths["data_dir"])
    with run_directory.locked(folder):
        entries, _ = domain.find(spec, config)
        shuffled = (entries[i].path for i in np.random.default_rng(0).permutation(len(entries)))
        sample = list(itertools.islice(filter(_is_readable, shuffled), publish.IMAGES_NEEDED))
        if not sample:
            raise UserError(f"No image in {spec} can be read, so the export cannot be verified.")
        return publish.publish(folder, config.export, sample, int8=config.int8)
