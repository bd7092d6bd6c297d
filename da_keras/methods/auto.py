"""The default: distils the adaptation model's posterior into one ordinary classifier."""

import dataclasses
from collections.abc import Sequence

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

# The posterior has weighed the source already. In the head it only speaks where the target has no images.
_SOURCE_WEIGHT = 0.02
# A trunk that trains needs the source's true labels as well.
_FINETUNING_WEIGHT = 2.0


class PseudoLabels(Term):
    """The target's cross-entropy against the batch's soft pseudo-labels. A row counts by their sum."""

    def __init__(self, weight: float = 1.0) -> None:
        super().__init__(weight, name="pseudo_labels")

    def value(self, batch: Batch) -> Tensor:
        return losses.cross_entropy(batch.target["fc8"], batch.beliefs)


def _with_pseudo_labels(inputs: Inputs, posterior: Posterior) -> Inputs:
    """Rare classes and the images that a person labelled are drawn more often, so that none is passed over.

    The background's column is dropped: an image counts as far as it is believed to be of some class.
    """
    soft, drawn = posterior.probabilities[:, :-1].astype(np.float32), inputs.drawn
    # The labelled images of a class count as a class of their own.
    rows = drawn[balanced(2 * soft[drawn].argmax(axis=1) + (posterior.given[drawn] >= 0))]
    return dataclasses.replace(inputs, target_rows=rows, pseudo_labels=soft[rows])


def fit_head(
    learner: Learner, stage: str, posterior: Posterior, features: np.ndarray, terms: Sequence[Term] = ()
) -> keras.Model:
    """A head on the posterior's embedding that gives its probabilities for `features`. `terms` join the objective."""
    target, classed = posterior.embedding(features), posterior.labels >= 0
    source, labels = posterior.source[classed].astype(np.float32), posterior.labels[classed].astype(np.int32)
    weight = _SOURCE_WEIGHT if len(source) else 0.0
    if not len(source):  # A batch has both domains.
        source, labels = target, np.zeros(len(target), np.int32)
    inputs = _with_pseudo_labels(Inputs(source, labels, target, source_rows=balanced(labels)), posterior)
    recipe = learner.recipe.distilling(len(target), learner.trainer.devices.replicas)
    top = Tower(heads.on_embedding(target, posterior.classes))
    dataclasses.replace(learner, recipe=recipe).fit(stage, top, inputs, [PseudoLabels(), *terms], weight)
    return heads.behind(posterior.embedding, top.head)


def run(task: Task) -> Tower:
    posterior = task.posterior
    assert posterior is not None
    if task.layers is not None:
        return Tower(fit_head(task.learner, "auto", posterior, task.layers))

    def teach(each: Task, stage: str, start: Tower | None) -> Tower:
        each = dataclasses.replace(each, inputs=_with_pseudo_labels(each.inputs, posterior))
        return each.fit(stage, [PseudoLabels(_FINETUNING_WEIGHT)], each.learner.new_tower(each.num_classes, start))

    start = task.baseline if task.recipe.warm_start else None
    if task.frozen and start:
        start = teach(task.frozen, "auto", start)
    return teach(task, "auto_finetuned" if task.frozen else "auto", start)
