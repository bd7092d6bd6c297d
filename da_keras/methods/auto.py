"""The default: distils the adaptation model's posterior into one ordinary classifier."""

import dataclasses

import keras
import numpy as np

from da_keras import losses
from da_keras.adaptation import Posterior
from da_keras.data.batches import Inputs, balanced
from da_keras.losses import Tensor
from da_keras.methods.task import Task
from da_keras.terms import Batch, Term
from da_keras.training import heads
from da_keras.training.learner import Learner
from da_keras.training.tower import Tower

_WEIGHT = 2.0


class PseudoLabels(Term):
    """The target's cross-entropy against the batch's soft pseudo-labels. A row counts by their sum."""

    def __init__(self, weight: float = _WEIGHT) -> None:
        super().__init__(weight, name="pseudo_labels")

    def value(self, batch: Batch) -> Tensor:
        return losses.cross_entropy(batch.target["fc8"], batch.beliefs)


def _with_pseudo_labels(inputs: Inputs, posterior: Posterior) -> Inputs:
    """The background's column is dropped, so an image counts as far as it is believed to be of some class."""
    soft = posterior.probabilities[:, :-1].astype(np.float32)
    rows = inputs.drawn[balanced(soft[inputs.drawn].argmax(axis=1))]
    return dataclasses.replace(inputs, target_rows=rows, pseudo_labels=soft[rows])


def fit_head(learner: Learner, stage: str, posterior: Posterior, features: np.ndarray) -> keras.Model:
    """A head on the posterior's embedding that gives its probabilities for the target's `features`."""
    target, classed = posterior.embedding(features), posterior.labels >= 0
    source, labels = posterior.source[classed].astype(np.float32), posterior.labels[classed].astype(np.int32)
    weight = float(len(source) > 0)
    if not len(source):
        source, labels = target, np.zeros(len(target), np.int32)
    inputs = _with_pseudo_labels(Inputs(source, labels, target, source_rows=balanced(labels)), posterior)
    learner = learner.frozen(inputs)
    top = heads.on_embedding(target, posterior.classes, learner.recipe.seed)
    learner.fit(stage, Tower(top), inputs, [PseudoLabels()], weight)
    return heads.behind(posterior.embedding, top)


def run(task: Task) -> Tower:
    assert task.posterior is not None
    if task.layers is not None:
        return Tower(fit_head(task.learner, "auto", task.posterior, task.layers))

    def teach(each: Task, stage: str, start: Tower | None) -> Tower:
        each = dataclasses.replace(each, inputs=_with_pseudo_labels(each.inputs, task.posterior))
        return each.fit(stage, [PseudoLabels()], each.learner.new_tower(each.num_classes, start))

    start = task.baseline if task.recipe.warm_start else None
    if task.frozen and start:
        start = teach(task.frozen, "auto", start)
    return teach(task, "auto_finetuned" if task.frozen else "auto", start)
