"""The default: teach what the study believes about the target to one ordinary classifier."""

import dataclasses

import numpy as np

from da_keras import losses
from da_keras.data.batches import Inputs
from da_keras.data.sampling import sample
from da_keras.losses import Tensor
from da_keras.methods import source_only
from da_keras.methods.task import Task
from da_keras.selection.observations import Study
from da_keras.terms import Batch, Term
from da_keras.training.learner import Learner
from da_keras.training.tower import Tower

_WEIGHT = 2.0
_SHARPNESS = 3
_ROWS_FOR_SIZE = 2000


class PseudoLabels(Term):
    """The target's cross-entropy against the batch's beliefs."""

    def value(self, batch: Batch) -> Tensor:
        return losses.cross_entropy(batch.target["fc8"], batch.beliefs)


def _paced(learner: Learner, target: np.ndarray) -> Learner:
    """Slows the learner by how much larger these features are than the source's, for which its rate is set.

    At the full rate, a target far from the source kills the head's units, and every image gets one class.
    """
    if learner.moments is None or learner.recipe.finetune:
        return learner
    size = np.square(target[sample(len(target), _ROWS_FOR_SIZE)] - learner.moments.mean).mean()
    rate = learner.recipe.learning_rate / max(1.0, float(size) / learner.moments.variance)
    return dataclasses.replace(learner, recipe=dataclasses.replace(learner.recipe, learning_rate=rate))


def teach(learner: Learner, stage: str, tower: Tower, inputs: Inputs, study: Study) -> Tower:
    """Trains `tower` on the source's labels, and on the beliefs about those target images that are of some class."""
    sharp = study.beliefs[study.known].astype(np.float64) ** _SHARPNESS
    sharp = (sharp / sharp.sum(axis=1, keepdims=True)).astype(np.float32)
    inputs = dataclasses.replace(inputs, target_rows=study.rows[study.known], pseudo_labels=sharp)
    return _paced(learner, inputs.target).fit(stage, tower, inputs, [PseudoLabels(_WEIGHT, name="pseudo_labels")])


def run(task: Task, study: Study) -> Tower:
    if not study.adapt:
        return source_only.run(task)
    start = task.baseline if task.recipe.warm_start else None
    if task.frozen and start:
        start = run(task.frozen, study)
    stage = "auto_finetuned" if task.frozen else "auto"
    return teach(task.learner, stage, task.new_tower(start), task.inputs, study)
