"""Minimum discrepancy estimation (Rahman et al., 2019): CORAL and MMD on fc7 and fc8, plus the target's entropy."""

from da_keras.methods.task import Task
from da_keras.terms import Term, paper_terms
from da_keras.training.tower import Tower


def terms(task: Task) -> list[Term]:
    recipe = task.recipe
    weights = recipe.coral_weight, recipe.mmd_weight, recipe.entropy_weight
    return paper_terms(*weights, layers=recipe.align_layers, ramp_steps=task.ramp_steps)


def run(task: Task) -> Tower:
    return task.fit_head_first("mde", terms)
