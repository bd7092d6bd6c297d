"""Deep Adaptation Network (Long et al., 2015): multi-kernel MMD on fc7 and fc8."""

from da_keras.methods.task import Task
from da_keras.terms import MMD
from da_keras.training.tower import Tower


def run(task: Task) -> Tower:
    return task.fit("dan", [MMD(layer, task.recipe.mmd_weight, task.ramp_steps) for layer in ("fc7", "fc8")])
