"""Compares the methods on frozen features, with one baseline a pair and `--unknown=never`. It takes `train`'s flags.

python -m benchmarks.methods --data_dir=data/ --dataset=specialist --methods=mde,dan

`auto+coral`, `auto+mmd` and `auto+entropy` add that term of the paper's to the default's head.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from absl import flags

from da_keras.commands import cli
from da_keras.commands.config import Config
from da_keras.commands.suite.tasks import tasks_of
from da_keras.progress import log

_FLAGS = "data_dir cache_dir backbone weights steps coral_weight mmd_weight entropy_weight"


def accuracies(config: Config, methods: Sequence[str], held_out: bool) -> Iterator[tuple[str, float]]:
    """On the target's distinct images, or with `held_out` on a third of them that adapting never saw."""
    from da_keras import pipeline
    from da_keras.commands.intake import Intake
    from da_keras.commands.plan import Plan
    from da_keras.data.problem import Domain
    from da_keras.methods import METHODS, auto
    from da_keras.terms import paper_terms
    from da_keras.training.tower import Tower

    problem = (intake := Intake.read(config)).problem()
    labels = {entry.digest: entry.label for target in intake.targets.values() for entry in target.entries}
    scored = problem.target.images
    if held_out:  # The images are in the order of their digests, which is a random one.
        scored, rest = scored[::3], [image for i, image in enumerate(scored) if i % 3]
        problem = dataclasses.replace(problem, targets=[Domain.unlabelled("target", rest)])
    setup = Plan.of(config).setup(problem)
    task, seen = pipeline.prepare(setup.arrays(problem), setup)
    if any(name.startswith("auto") for name in methods):
        task = dataclasses.replace(task, posterior=setup.infer(seen))
    features = setup.reader.rows(scored, "target")
    truth = [problem.classes.index[labels[image.digest] or ""] for image in scored]
    for name in methods:
        if term := name.partition("+")[2]:
            assert task.posterior is not None
            weights = [getattr(task.recipe, f"{each}_weight") * (each == term) for each in ("coral", "mmd", "entropy")]
            terms = paper_terms(*weights, ramp_steps=200)
            tower = Tower(auto.fit_head(task.learner, name, task.posterior, seen.target, terms))
        else:
            tower = METHODS[name].run(task)
        yield name, 100 * float(np.mean(tower.outputs(features).argmax(axis=1) == truth))


def main() -> None:
    values, config = flags.FLAGS, cli.config_from_flags()
    cli.start_tensorflow()
    from da_keras.commands.suite import tables

    results: dict[str, dict[str, list[float]]] = {}
    pairs = tasks_of(values.dataset, config.places.data_dir)
    for seed, pair in itertools.product(map(int, values.seeds), values.tasks or pairs):
        source, target = pairs[pair]
        each = dataclasses.replace(config, source=(source,), target=(target,), method="mde", unknown="never", seed=seed)
        for name, accuracy in accuracies(dataclasses.replace(each, finetune=False), values.methods, values.held_out):
            results.setdefault(name, {}).setdefault(pair, []).append(accuracy)
            log.info("%s seed %d, %s: %.1f", pair, seed, name, accuracy)
    rows = [[name, *map(tables.mean_and_deviation, tables.with_mean(by_pair))] for name, by_pair in results.items()]
    print(tables.markdown(["Method", *(values.tasks or pairs), "Mean"], rows))


if __name__ == "__main__":
    flags.DEFINE_string("dataset", "specialist", "As for da_keras.benchmark.")
    flags.DEFINE_list("tasks", [], "Default: all.")
    flags.DEFINE_list("methods", ["source_only", "mde"], "Values of train's --method.")
    flags.DEFINE_list("seeds", ["0"], "One run for each.")
    flags.DEFINE_bool("held_out", False, "Score on a third of the target that adapting never saw.")
    cli.define_flags(*_FLAGS.split())
    cli.run(main)
