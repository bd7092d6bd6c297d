"""A teacher and its student learn from one half of each target's scenes, and are scored on the other half.

python -m benchmarks.student data mobilenet_v4 [task ...]

The tasks are the field and specialist pairs, or those of them that are named, such as uc_merced-rsscn7.
"""

import dataclasses
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from da_keras.commands import cli
from da_keras.commands.config import Config
from da_keras.data.sampling import sample


def measure(source: str, target: str, student: str) -> list[float]:
    from da_keras import pipeline
    from da_keras.classifier.model import assemble
    from da_keras.commands.intake import Intake
    from da_keras.commands.plan import Plan
    from da_keras.data.problem import Domain
    from da_keras.student import distil

    plan = Plan.of(Config((source,), (target,), student=student))
    intake, backbone = Intake.read(plan.config), plan.student()
    assert backbone
    whole, (found,) = intake.problem(), intake.targets.values()
    images, labels = whole.target.images, {entry.digest: entry.label for entry in found.entries}
    features = plan.reader.rows(images, "target")
    scenes = plan.setup(whole).arrays(whole).near_copies("target", features)
    is_new = np.isin(scenes, sample(scenes.max() + 1, (scenes.max() + 1) // 2))
    old, new = ([images[row] for row in np.flatnonzero(mask).tolist()] for mask in (~is_new, is_new))
    problem = dataclasses.replace(whole, targets=[Domain.unlabelled("half", old)])
    teacher, truth = pipeline.fit(problem, plan.setup(problem)), [labels[image.digest] for image in new]
    answers = teacher.predict(features[is_new]).argmax(axis=1)
    start, small = time.process_time(), distil(backbone, problem, teacher.outcome)
    seconds, classifier = time.process_time() - start, assemble(small.tower, small.decision, backbone, problem.classes)
    given = np.array(classifier.class_names)[answers], np.array(classifier.predict(new).labels)
    with tempfile.TemporaryDirectory() as folder:
        classifier.save(path := Path(folder, "student.keras"))
        size = path.stat().st_size / 1e6
    before, after = (100 * float(np.mean(each == truth)) for each in given)
    return [before, after, before - after, size, seconds]


def main(data: str, student: str, *names: str) -> None:
    cli.start_tensorflow()
    from da_keras.commands.suite.tables import markdown
    from da_keras.commands.suite.tasks import tasks_of

    tasks, rows = tasks_of("field", Path(data)) | tasks_of("specialist", Path(data)), {}
    for name in names or tasks:
        rows[name] = measure(tasks[name][0], tasks[name][1], student)
        print(name, np.round(rows[name], 1), file=sys.stderr)
    rows["Mean"] = list(np.mean(list(rows.values()), axis=0))
    table = [[name.replace("-", "→"), *(f"{value:.1f}" for value in row)] for name, row in rows.items()]
    print(markdown(["Pair", "Teacher", "Student", "Loss", "MB", "CPU seconds"], table))


if __name__ == "__main__":
    main(*sys.argv[1:])
