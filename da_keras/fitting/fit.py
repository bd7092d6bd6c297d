"""Fits a problem without any label of its target. `train`, the estimator and the benchmarks share this."""

import dataclasses

import numpy as np
from scipy.special import softmax

from da_keras.data.unknown import unknown_column
from da_keras.fitting import close_calls, views
from da_keras.fitting.fitted import Fitted, Outcome, Views
from da_keras.fitting.sight import Sight
from da_keras.methods import Method
from da_keras.methods.task import Task
from da_keras.selection.decision import decide
from da_keras.selection.observations import Observations
from da_keras.selection.study import study
from da_keras.training.heads import Moments
from da_keras.training.learner import Learner
from da_keras.training.recipe import Recipe
from da_keras.training.trainer import Trainer


def prepare(sight: Sight, recipe: Recipe, trainer: Trainer, find_unknown: bool) -> tuple[Task, Observations]:
    """Trains the source-only baseline and studies the target. Also returns what the baseline saw."""
    backbone, problem = sight.reader.backbone, sight.problem
    has_frozen = backbone.pretrained or not recipe.finetune
    inputs = sight.frozen if has_frozen else sight.pixels
    learner = first = Learner(recipe, backbone, trainer, Moments.of(inputs.source) if has_frozen else None)
    if has_frozen:
        images = max(len(inputs.source), len(inputs.target))
        first = dataclasses.replace(learner, recipe=recipe.frozen(backbone, images))
    baseline = first.fit("source_only", first.new_tower(len(problem.classes.names)), inputs)
    seen = sight.through(baseline, recipe.seed)
    found = study(seen, find_unknown)
    kept = np.setdiff1d(np.arange(len(seen.target)), found.rows[~found.known])
    task = Task(dataclasses.replace(inputs, target_rows=kept), first, baseline, found)
    if has_frozen and recipe.finetune:
        task = Task(dataclasses.replace(sight.pixels, target_rows=kept), learner, baseline, found, task)
    return task, seen


def fit(sight: Sight, method: Method, recipe: Recipe, trainer: Trainer, find_unknown: bool) -> Fitted:
    task, before = prepare(sight, recipe, trainer, find_unknown)
    tower = method.run(task)
    seen = sight.through(tower, recipe.seed)
    decision = decide(seen, task.study, unknown_column(sight.problem.classes.names) if find_unknown else None)
    probabilities, baseline = decision.probabilities(seen.target, seen.logits), softmax(before.logits, axis=1)
    if not tower.trunk and sight.reader.is_rounded:
        images = sight.problem.target.images

        def predict(features: np.ndarray) -> np.ndarray:
            return decision.probabilities(features, tower.outputs(features))

        rows, exact = close_calls.settle(
            seen.target, predict, lambda r: sight.reader.exact_rows([images[i] for i in r])
        )
        probabilities[rows], baseline[rows] = predict(exact), softmax(task.baseline.outputs(exact), axis=1)
    shown = views.choose_rows(seen)
    outcome = Outcome(
        seen,
        task.study,
        probabilities,
        decision.unknown,
        baseline,
        "source_only on the frozen tower" if task.frozen else "source_only",
        tower.adapted,
        decision.record,
        Views(*shown, views.fc7(task.baseline, before, *shown), views.fc7(tower, seen, *shown)),
        trainer.histories,
    )
    return Fitted(tower, decision, outcome)
