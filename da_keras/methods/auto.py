"""The default: the adaptation model's own function, or under `--finetune` a tower that is trained on its answers."""

import dataclasses

from da_keras import losses
from da_keras.adaptation import Posterior
from da_keras.data.batches import Inputs, balanced
from da_keras.losses import Tensor
from da_keras.methods.task import Task
from da_keras.terms import Batch, Term
from da_keras.training import predictor_head
from da_keras.training.tower import Tower

# Against the source's true labels, which keep the classes that the target lacks.
_FINETUNING_WEIGHT = 2.0


class PseudoLabels(Term):
    """The target's cross-entropy against the batch's soft pseudo-labels. A row counts by their sum."""

    def __init__(self, weight: float = 1.0) -> None:
        super().__init__(weight, name="pseudo_labels")

    def value(self, batch: Batch) -> Tensor:
        return losses.cross_entropy(batch.target["fc8"], batch.beliefs)


def _with_pseudo_labels(inputs: Inputs, posterior: Posterior) -> Inputs:
    """Rare classes are drawn more often, so that none is passed over.

    The background's column is dropped: an image counts as far as it is believed to be of some class.
    """
    soft, drawn = posterior.probabilities[:, :-1], inputs.drawn
    rows = drawn[balanced(soft[drawn].argmax(axis=1))]
    return dataclasses.replace(inputs, target_rows=rows, pseudo_labels=soft[rows])


def run(task: Task) -> Tower:
    posterior = task.posterior
    assert posterior is not None
    if not task.recipe.finetune:
        return Tower(predictor_head.unlabelled(posterior.predictor))

    def teach(each: Task, stage: str, start: Tower | None) -> Tower:
        each = dataclasses.replace(each, inputs=_with_pseudo_labels(each.inputs, posterior))
        return each.fit(stage, [PseudoLabels(_FINETUNING_WEIGHT)], each.learner.new_tower(each.num_classes, start))

    start = task.baseline if task.recipe.warm_start else None
    if task.frozen and start:
        start = teach(task.frozen, "auto", start)
    return teach(task, "auto_finetuned" if task.frozen else "auto", start)
