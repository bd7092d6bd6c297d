"""Deep CORAL (Sun and Saenko, 2016): CORAL on fc8."""

from da_keras.methods.task import Task, Tower
from da_keras.terms import Coral


def run(task: Task) -> Tower:
    return task.fit("coral", [Coral("fc8", task.config.coral_weight, task.ramp_steps)])
