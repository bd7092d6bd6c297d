"""Deep CORAL (Sun and Saenko, 2016): CORAL on fc8."""

from da_keras.methods.task import Task
from da_keras.terms import Coral
from da_keras.training.tower import Tower


def run(task: Task) -> Tower:
    return task.fit_head_first("coral", lambda each: [Coral("fc8", each.recipe.coral_weight, each.ramp_steps)])
