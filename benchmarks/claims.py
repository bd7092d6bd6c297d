"""Tests the paper's claims: which terms of `mde` help, and on which layers. It takes the training flags of `train`.

python -m benchmarks.claims --domains=data/digits/mnist,data/digits/usps --backbone=small_cnn
"""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from absl import flags

from da_keras.commands import cli
from da_keras.commands.config import Config
from da_keras.errors import UserError
from da_keras.progress import log

_VARIANTS: dict[str, dict[str, Any]] = {
    "CORAL": {"mmd_weight": 0.0, "entropy_weight": 0.0},
    "MMD": {"coral_weight": 0.0, "entropy_weight": 0.0},
    "CORAL and MMD": {"entropy_weight": 0.0},
    "All three, on fc7": {"align_layers": ("fc7",)},
    "All three, on fc8": {"align_layers": ("fc8",)},
    "All three, on both (`mde`)": {},
}
_FLAGS = "data_dir cache_dir backbone weights finetune image_size whole_frame augment optimizer steps batch_size"


def accuracies(config: Config) -> Iterator[tuple[str, float]]:
    """The target accuracy of each variant. They share one baseline and the same batches."""
    from da_keras import pipeline
    from da_keras.commands.intake import Intake
    from da_keras.commands.plan import Plan
    from da_keras.methods import mde
    from da_keras.methods.task import Task
    from da_keras.terms import Entropy
    from da_keras.training.tower import Tower

    problem = (intake := Intake.read(config)).problem()
    labels = {entry.digest: entry.label for target in intake.targets.values() for entry in target.entries}
    truth = [problem.classes.index.get(labels[image.digest] or "", -1) for image in problem.target.images]
    setup = Plan.of(config).setup(problem)
    task, seen = pipeline.prepare(arrays := setup.arrays(problem), setup)

    def score(tower: Tower) -> float:
        target = tower.features(arrays.pixels["target"], "target", config.places.cache) if tower.trunk else seen.target
        return 100 * float(np.mean(tower.outputs(target).argmax(axis=1) == truth))

    def varied(task: Task, changes: dict[str, Any]) -> Task:
        learner = dataclasses.replace(task.learner, recipe=dataclasses.replace(task.recipe, **changes))
        frozen = task.frozen and varied(task.frozen, changes)
        return dataclasses.replace(task, learner=learner, frozen=frozen, start=task.baseline)

    yield "`source_only`", score(task.baseline)
    if task.recipe.finetune:  # Any term also brings more steps, and the target's part in BatchNorm's statistics.
        yield "No term, but both domains in the batch", score(task.fit("control", [Entropy(0.0)]))
    for name, changes in _VARIANTS.items():
        yield name, score(mde.run(varied(task, changes)))


def main() -> None:
    values, config = flags.FLAGS, cli.config_from_flags()
    if len(values.domains) < 2 or not (values.seeds and all(seed.isdecimal() for seed in values.seeds)):
        raise UserError("--domains needs two or more labelled collections, and --seeds at least one whole number.")
    config.check_paths(required=())
    cli.start_tensorflow()
    from da_keras.commands.intake import short_names
    from da_keras.commands.suite import tables

    domains = dict(zip(short_names(values.domains), values.domains, strict=True))
    results: dict[str, dict[str, list[float]]] = {}
    for seed, (a, b) in itertools.product(map(int, values.seeds), itertools.permutations(domains, 2)):
        each = dataclasses.replace(
            config, source=(domains[a],), target=(domains[b],), method="mde", unknown="never", seed=seed
        )
        for name, accuracy in accuracies(each):
            results.setdefault(name, {}).setdefault(f"{a}→{b}", []).append(accuracy)
            log.info("%s→%s seed %d, %s: %.1f", a, b, seed, name, accuracy)
    rows = [[name, *map(tables.mean_and_deviation, tables.with_mean(by_task))] for name, by_task in results.items()]
    print(tables.markdown(["Terms", *results["`source_only`"], "Mean"], rows))


if __name__ == "__main__":
    flags.DEFINE_list("domains", [], "Labelled collections. Each is adapted to each other one.")
    flags.DEFINE_list("seeds", ["0", "1", "2"], "One run for each.")
    cli.define_flags(*_FLAGS.split())
    cli.run(main)
