"""Fits a problem without any label of its target. `train`, the estimator and the benchmarks share this."""

import dataclasses

import numpy as np
from scipy.special import softmax

from da_keras.data.batches import Inputs
from da_keras.data.unknown import unknown_column
from da_keras.fitting import auto, close_calls, views
from da_keras.fitting.fitted import Fitted, Outcome, Views
from da_keras.fitting.sight import Sight
from da_keras.methods import Method
from da_keras.methods.task import Task
from da_keras.selection.decision import decide
from da_keras.selection.observations import Observations, Study
from da_keras.selection.study import study
from da_keras.training.heads import Moments
from da_keras.training.learner import Learner
from da_keras.training.recipe import Recipe
from da_keras.training.tower import Tower
from da_keras.training.trainer import Trainer


def _believed_labels(rows: np.ndarray, labels: np.ndarray, found: Study) -> np.ndarray:
    """The labels of target rows that stand in for a source, as corrected by the study. No class loses its last row."""
    believed = np.full(max(rows.max(), found.rows.max()) + 1, -1)
    believed[found.rows] = found.beliefs.argmax(axis=1)
    corrected = np.where(believed[rows] < 0, labels, believed[rows]).astype(labels.dtype)
    while len(lost := np.setdiff1d(labels, corrected)):
        corrected[np.argmax(labels == lost[0])] = lost[0]
    return corrected


def prepare(sight: Sight, recipe: Recipe, trainer: Trainer, find_unknown: bool) -> tuple[Task, Observations, Study]:
    """Trains the source-only tower and studies the target. Also returns what the baseline saw."""
    backbone, start = sight.reader.backbone, sight.start
    has_frozen = backbone.pretrained or not recipe.finetune
    inputs = sight.frozen if has_frozen else sight.pixels
    learner = first = Learner(recipe, backbone, trainer, Moments.of(inputs.source) if has_frozen else None)
    if has_frozen:
        images = max(len(inputs.source), len(inputs.target))
        first = dataclasses.replace(learner, recipe=recipe.frozen(backbone, images))
    source_only = first.fit("source_only", first.new_tower(len(sight.problem.classes.names)), inputs)
    seen = sight.through(start.tower if start else source_only)
    found, labels = study(seen, find_unknown), inputs.labels
    if start and start.target_rows is not None:
        labels = _believed_labels(start.target_rows, labels, found)
    kept = np.setdiff1d(np.arange(len(seen.target)), found.rows[~found.known])
    task = Task(Inputs(inputs.source, labels, inputs.target, kept), first, found.beliefs.shape[1], start=source_only)
    if has_frozen and recipe.finetune:
        task = Task(Inputs(sight.pixels.source, labels, sight.pixels.target, kept), learner, task.num_classes, task)
    return task, seen, found


def fit(sight: Sight, method: Method, recipe: Recipe, trainer: Trainer, find_unknown: bool) -> Fitted:
    task, before, found = prepare(sight, recipe, trainer, find_unknown)
    baseline, name = task.baseline, "source_only on the frozen tower" if task.frozen else "source_only"
    tower = auto.run(task, found) if method.uses_posterior else method.run(task)
    if sight.start:
        baseline, name = sight.start.tower, sight.start.name
        tower = tower if tower.adapted else baseline
    seen = sight.through(tower)
    decision = decide(seen, found, unknown_column(sight.problem.classes.names) if find_unknown else None)
    probabilities, rows, exact = close_calls.answers(sight, tower, decision, seen)
    compared = softmax(before.logits, axis=1)
    if len(rows):
        compared[rows] = softmax(baseline.outputs(exact), axis=1)
    shown = views.choose_rows(seen)
    outcome = Outcome(
        seen=seen,
        study=found,
        probabilities=probabilities,
        unknown=decision.unknown,
        baseline=compared,
        baseline_name=name,
        adapted=tower.adapted,
        decision=decision.record,
        views=Views(*shown, views.fc7(baseline, before, *shown), views.fc7(tower, seen, *shown)),
        histories=trainer.histories,
    )
    return Fitted(tower, decision, outcome)


def recall(sight: Sight, tower: Tower, temperature: float, baseline: np.ndarray, baseline_name: str) -> Outcome:
    """The outcome of a tower that was stored without one. `baseline` holds the baseline's label for each row."""
    seen = sight.through(tower)
    found, shown = study(seen, False), views.choose_rows(seen)
    after = views.fc7(tower, seen, *shown)
    return Outcome(
        seen=seen,
        study=found,
        probabilities=softmax(seen.logits / temperature, axis=1),
        unknown=None,
        baseline=np.eye(seen.logits.shape[1], dtype=np.float32)[baseline],
        baseline_name=baseline_name,
        adapted=tower.adapted,
        decision=decide(seen, found).record,
        views=Views(*shown, after[:0], after),
        histories={},
    )
