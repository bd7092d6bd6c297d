"""Our side of the comparison, with the product's default settings."""

import tempfile
from pathlib import Path

import numpy as np

import da_keras
from benchmarks.speed.timing import CLASSES, answer, seconds
from da_keras import files
from da_keras.runs import cli
from da_keras.runs.config import NO_WEIGHTS, Config


def features(backbone: str, paths: list[str]) -> dict[str, float]:
    from da_keras.backbones.backbone import Backbone
    from da_keras.data.entry import Entry
    from da_keras.features import extraction

    extract = extraction.extractor(Backbone(Config(backbone=backbone)))
    entries = [Entry(path, Path(path), digest=files.sha256(Path(path))) for path in paths]
    list(extract(entries[:4]))
    return {"seconds": seconds(lambda: list(extract(entries)))}


def alexnet_step(batch_size: int) -> dict[str, float]:
    """Also times the terms with their gradients, and the making of a batch, which bounds the wait for one."""
    import tensorflow as tf

    from da_keras import defaults
    from da_keras.backbones.backbone import Backbone
    from da_keras.methods import mde
    from da_keras.methods.task import Pair, Task
    from da_keras.terms import Batch
    from da_keras.training import devices, trainer

    config = Config(method="mde", backbone="alexnet", weights=NO_WEIGHTS, batch_size=batch_size, warm_start=False)
    config = defaults.with_steps(defaults.resolve(config), batch_size)
    backbone, rng = Backbone(config), np.random.default_rng(0)
    images = rng.integers(0, 256, (batch_size, backbone.side, backbone.side, 3), np.uint8)
    labels = rng.integers(0, CLASSES, batch_size, np.int32)
    task = Task(config, backbone, trainer.Trainer(devices.discover()), Pair(images, images), labels, CLASSES)
    model = task.adapter(task.new_tower(), mde.terms(task))
    step, batches = task.trainer.step_function(model, bool(config.xla)), task.trainer.iterator(task.batches(), 0, 100)
    widths = {name: x.shape[1] for name, x in model.tower.output.items()}
    outputs = [{name: tf.random.normal((batch_size, width)) for name, width in widths.items()} for _ in range(2)]

    @tf.function
    def terms(source: dict[str, tf.Tensor], target: dict[str, tf.Tensor]) -> list[tf.Tensor]:
        batch = Batch(source, target, None, None, None, None)
        return tf.gradients(sum(term.value(batch) for term in model.terms), tf.nest.flatten([source, target]))

    step(batches).numpy()
    terms(*outputs)
    return {
        "seconds": seconds(lambda: step(batches).numpy()),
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
