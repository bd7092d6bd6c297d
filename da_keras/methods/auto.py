"""The default: choose pseudo-labels for the target without its labels, and teach them to one ordinary classifier."""

import dataclasses

import numpy as np

from da_keras import losses
from da_keras.losses import Tensor
from da_keras.methods import source_only
from da_keras.methods.task import Task, Tower
from da_keras.terms import Batch, Term

_WEIGHT = 2.0
_SHARPNESS = 3


class PseudoLabels(Term):
    """The target's cross-entropy against the batch's beliefs."""

    def value(self, batch: Batch) -> Tensor:
        return losses.cross_entropy(batch.target["fc8"], batch.beliefs)


def teach(task: Task, stage: str, start: Tower, beliefs: np.ndarray, *terms: Term) -> Tower:
    """Goes on from `start` with the source's labels, the beliefs about the target's first rows, and any `terms`."""
    sharp = beliefs**_SHARPNESS
    sharp = (sharp / sharp.sum(axis=1, keepdims=True)).astype(np.float32)
    terms = (PseudoLabels(_WEIGHT, name="pseudo_labels"), *terms)
    return task.fit(stage, terms, task.new_tower(like=start), beliefs=sharp)


def run(task: Task) -> Tower:
    choice = task.choice
    if not choice.adapt:
        tower = source_only.run(task)
    else:
        tower = teach(task.frozen or task, "auto", task.baseline, choice.beliefs)
        if task.frozen:
            tower = teach(task, "auto_finetuned", tower, choice.beliefs)
    return dataclasses.replace(tower, choice=choice.record)
