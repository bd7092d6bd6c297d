"""No adaptation: the source's cross-entropy alone."""

from da_keras.methods.task import Task
from da_keras.training.tower import Tower


def run(task: Task) -> Tower:
    return task.fit("source_only_finetuned", []) if task.frozen else task.baseline
