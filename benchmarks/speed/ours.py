"""Our side of the comparison, with the product's default settings."""

import tempfile
from pathlib import Path

import numpy as np

import da_keras
from benchmarks.speed.timing import CLASSES, WARM_UP, answer, seconds
from da_keras import files
from da_keras.backbones import NO_WEIGHTS
from da_keras.commands import cli


def features(backbone: str, paths: list[str], weights: str = "") -> dict[str, float]:
    from da_keras.backbones.backbone import Backbone
    from da_keras.data.entry import Entry
    from da_keras.features import extraction
    from da_keras.training import devices

    devices.discover()
    # Random weights take the route that pretrained ones would.
    extract = extraction.extractor(Backbone(backbone, weights), extraction.choose_engine(Backbone(backbone), False))
    entries = [Entry(path, Path(path), digest=files.sha256(Path(path))) for path in paths]
    list(extract(entries[:WARM_UP]))
    return {"seconds": seconds(lambda: list(extract(entries)))}


def alexnet_step(batch_size: int, repeats: int = 1) -> dict[str, float]:
    """Also times the terms with their gradients, and the making of a batch, which bounds the wait for one."""
    import tensorflow as tf

    from da_keras.commands.config import Config
    from da_keras.commands.plan import Plan
    from da_keras.data.batches import Inputs
    from da_keras.terms import Batch, paper_terms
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
    widths = {name: x.shape[1] for name, x in model.tower.output.items()}
    outputs = [{name: tf.random.normal((batch_size, width)) for name, width in widths.items()} for _ in range(2)]

    @tf.function
    def terms(source: dict[str, tf.Tensor], target: dict[str, tf.Tensor]) -> list[tf.Tensor]:
        batch = Batch(source, target, None, None, None, None)
        return tf.gradients(sum(term.value(batch) for term in model.terms), tf.nest.flatten([source, target]))

    step(batches).numpy()
    terms(*outputs)
    return {
        "seconds": seconds(lambda: step(batches).numpy(), repeats),
        "terms": seconds(lambda: terms(*outputs)[0].numpy(), 3),
        "input": seconds(lambda: [next(batches) for _ in range(20)]) / 20,
    }


def cold_run(source: str, target: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"backbone": "resnet50", "method": "mde", "export": "", "cache_dir": f"{folder}/cache"}
        da_keras.adapt(source, target, f"{folder}/run", **settings)
    return {}


if __name__ == "__main__":
    cli.start_tensorflow()
    answer(features, alexnet_step, cold_run)
