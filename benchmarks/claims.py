"""Tests the paper's claims on Office-31: which terms of `mde` help, on which layers, and what share each has.

python -m benchmarks.claims --data_dir=data/ --backbone=resnet50
"""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from da_keras.runs import cli
from da_keras.runs.config import Config

_VARIANTS: dict[str, dict[str, Any]] = {
    "CORAL": {"mmd_weight": 0.0, "entropy_weight": 0.0},
    "MMD": {"coral_weight": 0.0, "entropy_weight": 0.0},
    "CORAL and MMD": {"entropy_weight": 0.0},
    "Entropy": {"coral_weight": 0.0, "mmd_weight": 0.0},
    "All three, on fc7": {"align_layers": ("fc7",)},
    "All three, on fc8": {"align_layers": ("fc8",)},
    "All three, on both (`mde`)": {},
}
_BATCHES = 5


def accuracies(config: Config, seeds: list[int], folder: Path) -> str:
    from da_keras.runs.suite import runner, tables

    runs = [("None (`source_only`)", "source_only", config)]
    runs += [(name, "mde", dataclasses.replace(config, **changes)) for name, changes in _VARIANTS.items()]
    rows = []
    for name, method, each in runs:
        by_task = runner.run(each, "office31", [], [method], seeds, folder)[method]
        rows.append([name, *map(tables.mean_and_deviation, tables.with_mean(by_task))])
    return tables.markdown(["Terms", *by_task, "Avg."], rows)


def gradient_shares(config: Config) -> str:
    """The norm of each weighted term's gradient over the sum of those norms, when `mde` ends on Amazon to Webcam."""
    import tensorflow as tf

    from da_keras import defaults, experiment
    from da_keras.data import reading
    from da_keras.methods import mde
    from da_keras.runs.suite import tables
    from da_keras.training import devices, trainer

    config = defaults.resolve(dataclasses.replace(config, method="mde"))
    source, classes = reading.read_source("tfds:office31/amazon", config)
    target = reading.read_target("tfds:office31/webcam", classes, config)
    task = experiment.prepare(config, source.labelled, target.unlabelled, classes, trainer.Trainer(devices.discover()))
    model = task.adapter(mde.run(task), mde.terms(task))
    weights = {"cross_entropy": 1.0, **{term.name: term.weight for term in model.terms}}
    norms = np.zeros(len(weights))
    for batch in task.batches().dataset(task.steps, task.steps + _BATCHES):
        with tf.GradientTape(persistent=True) as tape:
            logs = model.objective(batch, training=True)
        gradients = (tape.gradient(logs[name], model.trainable_weights) for name in weights)
        norms += [weight * tf.linalg.global_norm(g) for weight, g in zip(weights.values(), gradients, strict=True)]
    row = [f"`{config.backbone}`", *(f"{share:.2g}%" for share in 100 * norms / norms.sum())]
    return tables.markdown(["Backbone", *weights], [row])


def main() -> None:
    values, config = flags.FLAGS, cli.config_from_flags()
    config.check_paths(required=())
    cli.start_tensorflow()
    if "accuracy" in values.parts:
        print(accuracies(config, values.seed, Path(values.output_dir or f"runs/office31_{config.backbone}")))
    if "gradients" in values.parts:
        print(gradient_shares(config))


if __name__ == "__main__":
    flags.DEFINE_multi_enum("parts", ["accuracy", "gradients"], ["accuracy", "gradients"], "What to measure.")
    flags.DEFINE_multi_integer("seed", [0], "Repeat it for several.", lower_bound=0)
    flags.DEFINE_string("output_dir", "", "Where the benchmark command keeps its results, which are shared.")
    cli.define_flags("data_dir", "cache_dir", "backbone")
    cli.run(main)
