"""Each data set's tasks: a source and a target, under the name that heads their column."""

from pathlib import Path

from da_keras.commands.suite.published import TASKS
from da_keras.data.benchmarks import BENCHMARKS
from da_keras.data.places import TFDS_PREFIX
from da_keras.errors import UserError, check_choice

# Each domain is `<data_dir>/<set>/<domain>/<class>/`.
_PAIRS = {
    # Shifts as users meet them.
    "field": {
        "grocery": "catalogue-store",
        "blood_cells": "bccd-tecom tecom-cellavision cellavision-bccd cellavision-tecom",
        "aerial": "uc_merced-rsscn7 rsscn7-uc_merced",
        "digits": "mnist-usps usps-mnist",
    },
    # Classes that only a trained eye or a fine detail tells apart.
    "specialist": {
        "rock_paper_scissors": "green_table-phone phone-webcam webcam-green_table",
        "solar_cells": "mono-poly poly-mono",
        "steel": "neu-xsdd xsdd-neu",
        "brain_mri": "hospital-web web-hospital",
        "chest_xray": "children-adults adults-children",
    },
    # Many classes that differ in fine detail, under a large shift.
    "sign_letters": {"sign_letters": "studio-home home-studio"},
}


def tasks_of(dataset: str, data_dir: Path | None) -> dict[str, list[str]]:
    check_choice("dataset", dataset, [*TASKS, *_PAIRS])
    if dataset in TASKS:
        specs = {name[0].upper(): f"{TFDS_PREFIX}{dataset}/{name}" for name in BENCHMARKS[dataset].domains}
        return {task: [specs[initial] for initial in task.split("-")] for task in TASKS[dataset].split()}
    if not data_dir:
        raise UserError(f"--dataset={dataset} needs --data_dir, with the folders {', '.join(_PAIRS[dataset])}.")
    pairs = ((folder, task) for folder, tasks in _PAIRS[dataset].items() for task in tasks.split())
    return {task: [str(data_dir / folder / domain) for domain in task.split("-")] for folder, task in pairs}
