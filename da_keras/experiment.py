"""From two checked domains to a calibrated classifier and its predictions. `train` and the benchmarks share this."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from da_keras import defaults
from da_keras.backbones import extraction
from da_keras.backbones.backbone import Backbone
from da_keras.config import Config
from da_keras.data import rows
from da_keras.data.classes import Classes
from da_keras.data.entry import Entry
from da_keras.methods import METHODS
from da_keras.methods.task import Pair, Task, Tower
from da_keras.selection import calibration
from da_keras.training.loop import Trainer


@dataclasses.dataclass(frozen=True)
class Result:
    """A classifier, with what its head sees of the target's rows and its probabilities for them."""

    tower: Tower
    features: np.ndarray
    temperature: float
    probabilities: np.ndarray


def _frozen_features(backbone: Backbone, domains: dict[str, Sequence[Entry]], trainer: Trainer) -> Pair:
    cache, devices = extraction.feature_cache(backbone), trainer.devices
    extractor = functools.cache(lambda: extraction.extractor(backbone))
    if devices.workers > 1:
        for role, entries in domains.items():
            rows.fill_cache(entries[devices.worker :: devices.workers], cache, extractor, role)
        devices.any(False)
    return Pair(*(rows.feature_rows(entries, cache, extractor, role) for role, entries in domains.items()))


def prepare(
    config: Config, source: Sequence[Entry], target: Sequence[Entry], classes: Classes, trainer: Trainer
) -> Task:
    """Extracts or decodes what training needs. `config` is resolved, and the target's labels are not read."""
    images = max(len(source), len(target))
    config = defaults.with_steps(config, images)
    backbone, domains = Backbone(config), {"source": source, "target": target}
    labels = np.array([classes.index[entry.label or ""] for entry in source], np.int32)

    def task(config: Config, inputs: Pair, frozen: Task | None = None) -> Task:
        return Task(config, backbone, trainer, inputs, labels, len(classes.names), frozen)

    if not config.finetune:
        return task(config, _frozen_features(backbone, domains, trainer))
    frozen = None
    if backbone.pretrained:
        frozen = task(defaults.frozen_counterpart(config, images), _frozen_features(backbone, domains, trainer))
    pixels = Pair(*(rows.pixel_rows(entries, backbone.side, config.cache, role) for role, entries in domains.items()))
    return task(config, pixels, frozen)


def solve(task: Task) -> tuple[Result, Result]:
    """Trains the source-only baseline and the configured method, and returns them in that order."""
    baseline = Result(task.baseline, task.baseline_features.target, 1.0, softmax(task.baseline_logits, axis=1))
    tower = METHODS[task.config.method].run(task)
    if tower.head is task.baseline.head:
        return baseline, dataclasses.replace(baseline, tower=tower)
    features = task.features(tower, "target")
    logits = tower.outputs(features)
    studied = logits[: len(task.choice.beliefs)]
    accuracy = calibration.estimated_accuracy(studied.argmax(axis=1), task.choice.beliefs, task.geometry)
    temperature = calibration.temperature(studied, accuracy)
    return baseline, Result(tower, features, temperature, softmax(logits / temperature, axis=1))


def _margins(logits: np.ndarray, top_two: np.ndarray) -> np.ndarray:
    second, first = np.take_along_axis(logits, top_two, axis=1).T
    return first - second


def settle_close_calls(task: Task, result: Result, target: Sequence[Entry]) -> Result:
    """Predicts again from float32 features where bfloat16 may have changed a label, so that the exports agree.

    It starts with the narrowest margins, and stops at those wider than the largest change that it has seen.
    """
    if result.tower.trunk or not extraction.is_rounded(task.backbone):
        return result
    logits, read = result.tower.outputs(result.features), extraction.exact_reader(task.backbone)
    top_two = np.argpartition(logits, -2, axis=1)[:, -2:]
    margins, largest_change = _margins(logits, top_two), 0.0
    order = np.argsort(margins, kind="stable")
    for start in range(0, len(order), extraction.BATCH):
        close = order[start : start + extraction.BATCH]
        if start and margins[close[0]] > largest_change:
            break
        logits[close] = result.tower.outputs(read([target[row] for row in close]))
        largest_change = max(largest_change, np.abs(_margins(logits[close], top_two[close]) - margins[close]).max())
    return dataclasses.replace(result, probabilities=softmax(logits / result.temperature, axis=1))
