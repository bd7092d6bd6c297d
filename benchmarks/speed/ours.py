"""Our side of the comparison, with the product's default settings."""

import dataclasses
import time
from pathlib import Path
from typing import Any

import numpy as np

import da_keras
from benchmarks.speed.timing import CLASSES, answer, seconds, timed_features
from da_keras import files
from da_keras.backbones import NO_WEIGHTS
from da_keras.commands import cli


def features(
    backbone: str, paths: list[str], weights: str = "", exact: bool = False, out: str = ""
) -> dict[str, float]:
    from da_keras.backbones.backbone import Backbone
    from da_keras.data.entry import Entry
    from da_keras.features import extraction
    from da_keras.training import devices

    devices.discover()
    # Random weights take the route that pretrained ones would.
    chosen = Backbone(backbone, weights)
    extract, pooled = (
        extraction.extractor(chosen, extraction.choose_engine(Backbone(backbone), exact)),
        chosen.widths[0],
    )
    entries = [Entry(path, Path(path), digest=files.sha256(Path(path))) for path in paths]
    return timed_features(lambda some: [row[:pooled] for row in extract(some)], entries, out)


def inner_layers(backbone: str, path: str, repeats: int = 10) -> dict[str, float]:
    """The least processor time from one file to its features, with the inner layers and in a preset that has none."""
    from da_keras.backbones.backbone import Backbone
    from da_keras.data.entry import Entry
    from da_keras.features import extraction

    entries = [Entry(path, Path(path), digest=files.sha256(Path(path)))]
    sides = {"with": Backbone(backbone), "without": Backbone(backbone)}
    sides["without"].preset = dataclasses.replace(sides["with"].preset, layers=())
    engines = {name: extraction.extractor(side, extraction.choose_engine(side, False)) for name, side in sides.items()}
    least = dict.fromkeys(sides, float("inf"))
    for name, extract in [*engines.items()] * repeats:
        start = time.process_time()
        list(extract(entries))
        least[name] = min(least[name], time.process_time() - start)
    return least


def alexnet_step(batch_size: int, repeats: int = 1) -> dict[str, float]:
    from da_keras.commands.config import Config
    from da_keras.commands.plan import Plan
    from da_keras.data.batches import Inputs
    from da_keras.terms import paper_terms
    from da_keras.training import devices
    from da_keras.training.learner import Learner
    from da_keras.training.recipe import Recipe
    from da_keras.training.trainer import Trainer

    trainer, rng = Trainer(devices.discover()), np.random.default_rng(0)
    plan = Plan.of(Config(method="mde", backbone="alexnet", weights=NO_WEIGHTS, batch_size=batch_size))
    learner = Learner(Recipe.of(vars(plan.config), plan.backbone, batch_size), plan.backbone, trainer)
    images = rng.integers(0, 256, (batch_size, plan.backbone.side, plan.backbone.side, 3), np.uint8)
    inputs = Inputs(images, rng.integers(0, CLASSES, batch_size, np.int32), images)
    model = learner.adapter(learner.new_tower(CLASSES), paper_terms())
    step, batches = trainer.step_function(model, learner.recipe.xla), trainer.iterator(learner.batches(inputs), 0, 1000)
    step(batches).numpy()
    return {"seconds": seconds(lambda: step(batches).numpy(), repeats)}


def estimator(source: str, target: str, cache_dir: str, **parameters: Any) -> dict[str, float]:
    da_keras.AdaptiveClassifier(**parameters, settings={"cache_dir": cache_dir}).fit(source, target=target)
    return {}


if __name__ == "__main__":
    cli.start_tensorflow()
    answer(features, inner_layers, alexnet_step, estimator)
