"""Learns from `--labels`: a new head on the features that fitting has left, whatever the method was."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import softmax

from da_keras.data.batches import Inputs
from da_keras.data.problem import NO_CLASS, NO_LABEL
from da_keras.data.unknown import unknown_column
from da_keras.fitting import close_calls, views
from da_keras.fitting.auto import teach
from da_keras.fitting.fitted import Fitted, Outcome
from da_keras.fitting.sight import Sight
from da_keras.selection import teaching
from da_keras.selection.decision import decide
from da_keras.selection.observations import Observations, Study
from da_keras.training.heads import Moments
from da_keras.training.learner import Learner
from da_keras.training.recipe import Recipe
from da_keras.training.tower import Tower
from da_keras.training.trainer import Trainer

# Far below any logit, and yet safe in an exponential.
_NEVER = -50.0


def _with_classes(outcome: Outcome, given: np.ndarray, count: int) -> Outcome:
    """Makes room for classes that only the labels know. Their labelled images are their source."""
    seen, old = outcome.seen, outcome.seen.logits.shape[1]
    if count == old:
        return outcome

    def widened(values: np.ndarray, fill: float = 0) -> np.ndarray:
        return np.insert(values, [old] * (count - old), fill, axis=1)

    new = np.flatnonzero(given >= old)
    seen = dataclasses.replace(
        seen,
        source=np.concatenate([seen.source, seen.target[new]]),
        labels=np.concatenate([seen.labels, given[new]]),
        origins=np.concatenate([seen.origins, np.full(len(new), seen.origins.max() + 1)]),
        logits=widened(seen.logits - seen.logits.max(axis=1, keepdims=True), _NEVER),
        names=None,
    )
    study = dataclasses.replace(outcome.study, beliefs=widened(outcome.study.beliefs))
    probabilities, baseline = widened(outcome.probabilities), widened(outcome.baseline)
    return dataclasses.replace(outcome, seen=seen, study=study, probabilities=probabilities, baseline=baseline)


def head_for(sight: Sight, recipe: Recipe, stage: str, seen: Observations, study: Study) -> Tower:
    """A fresh head that follows the beliefs about the target, and the source elsewhere."""
    source, labels, backbone = seen.source, seen.labels, sight.reader.backbone
    if seen.stand_in:
        source, labels = seen.target[study.rows[study.known]], study.beliefs[study.known].argmax(axis=1)
    recipe = recipe.frozen(backbone, max(len(source), len(seen.target)))
    learner = Learner(recipe, backbone, Trainer(sight.devices), Moments.of(source))
    inputs = Inputs(source, labels.astype(np.int32), seen.target)
    return teach(learner, stage, learner.new_tower(study.beliefs.shape[1]), inputs, study)


def learn(sight: Sight, recipe: Recipe, tower: Tower, outcome: Outcome, checks: Mapping[int, int]) -> Fitted:
    """Goes on from a tower and its outcome, which were fitted without labels.

    The labels of `sight.problem.target` teach. `checks` are those of randomly drawn rows: they only set the confidence.
    """
    problem = sight.problem
    given, count = problem.target.labels, len(problem.classes.names)
    outcome = _with_classes(outcome, given, count)
    seen, study = dataclasses.replace(outcome.seen, given=given), outcome.study
    if (given != NO_LABEL).any():
        study = teaching.revise(seen, study, softmax(seen.logits, axis=1), outcome.unknown is not None)
        tower = Tower(head_for(sight, recipe, "labels", seen, study).head, tower.trunk)
        seen = dataclasses.replace(seen, logits=tower.outputs(seen.target))
        after = views.fc7(tower, seen, outcome.views.source_rows, outcome.views.target_rows)
        outcome = dataclasses.replace(
            outcome, before_labels=outcome.probabilities, views=dataclasses.replace(outcome.views, after=after)
        )
    column = unknown_column(problem.classes.names)
    unknown = None if outcome.unknown is None else column
    decision = decide(seen, study, unknown)
    if checks:
        rows, truth = np.array(list(checks.items())).T
        predicted = decision.probabilities(seen.target[rows], seen.logits[rows]).argmax(axis=1)
        right = int(np.sum(predicted == np.where(truth == NO_CLASS, column, truth)))
        decision = decide(seen, study, unknown, measured=(right, len(rows)))
    probabilities = close_calls.answers(sight, tower, decision, seen)[0]
    changes: dict[str, Any] = {
        "seen": seen,
        "study": study,
        "unknown": unknown,
        "adapted": tower.adapted,
        "decision": decision.record,
    }
    return Fitted(tower, decision, dataclasses.replace(outcome, probabilities=probabilities, **changes))
