"""Minimum discrepancy estimation (Rahman et al., 2019): CORAL and MMD on fc7 and fc8, plus the target's entropy."""

from da_keras.methods.task import Task, Tower
from da_keras.terms import Term, paper_terms


def terms(task: Task) -> list[Term]:
    config = task.config
    weights = config.coral_weight, config.mmd_weight, config.entropy_weight
    return paper_terms(*weights, layers=config.align_layers, ramp_steps=task.ramp_steps)


def run(task: Task) -> Tower:
    return task.fit_head_first("mde", terms)
