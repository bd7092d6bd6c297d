"""How well the defaults tell images of no class, what that costs when there are none, and how true the confidence is.

python -m benchmarks.open_set --data_dir=data/ --parts=office31,thirds,closed_field,closed_office31,closed_pacs
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from absl import flags

from benchmarks.defaults.__main__ import Results, tabulate
from da_keras.commands import cli
from da_keras.data.classes import Classes
from da_keras.data.collection import Collection
from da_keras.data.unknown import UNKNOWN
from da_keras.errors import check_choice
from da_keras.progress import log

if TYPE_CHECKING:
    from benchmarks.defaults.case import Case

_OFFICE_KNOWN = "back_pack bike calculator headphones keyboard laptop_computer monitor mouse mug projector"
_OFFICE_UNKNOWN = 11
_PAIRS = {"aerial": ("uc_merced", "rsscn7"), "digits": ("mnist", "usps"), "pacs": ("photo", "cartoon")}
Tasks = dict[str, list[str]]


def h_score(case: "Case", known: Sequence[str], unknown: Sequence[str]) -> dict[str, float]:
    """With only the `known` classes in the source, and those and the `unknown` ones in the target."""
    from sklearn.metrics import recall_score, roc_auc_score

    case = case.with_target(lambda entry: entry if entry.label in (*known, *unknown) else None)
    names = np.array(case.problem.classes.names)[case.truth]
    truth = np.array([known.index(name) if name in known else len(known) for name in names])
    sources = {
        name: Collection([entry for entry in source.entries if entry.label in known])
        for name, source in case.intake.sources.items()
    }
    intake = dataclasses.replace(case.intake, sources=sources, classes=Classes(tuple(known)))
    p = dataclasses.replace(case, intake=intake).fitted.outcome.probabilities
    recalls = 100 * recall_score(truth, p.argmax(axis=1), average=None)
    right, caught = float(recalls[:-1].mean()), float(recalls[-1])
    return {
        "Known classes right": right,
        f"`{UNKNOWN}` caught": caught,
        "H-score": 2 * right * caught / (right + caught),
        "AUROC of `known`": 100 * roc_auc_score(truth == len(known), p[:, -1]),
    }


def office_split(case: "Case") -> dict[str, float]:
    known = _OFFICE_KNOWN.split()
    return h_score(case, known, sorted(set(case.problem.classes.names) - set(known))[-_OFFICE_UNKNOWN:])


def every_third(case: "Case") -> dict[str, float]:
    """The seed says which third: 0 takes out the third class, the sixth and so on; 1 starts with the first."""
    names = sorted(case.problem.classes.names)
    unknown = names[(case.plan.config.seed + 2) % 3 :: 3]
    return h_score(case, [name for name in names if name not in unknown], unknown)


def _both_ways(data: Path, *datasets: str) -> Tasks:
    pairs = [(name, pair) for name in datasets for pair in (_PAIRS[name], _PAIRS[name][::-1])]
    return {f"{a}-{b}": [str(data / name / a), str(data / name / b)] for name, (a, b) in pairs}


def main() -> None:
    values, config = flags.FLAGS, cli.config_from_flags()
    cli.require_paths(data_dir=config.data_dir)
    cli.start_tensorflow()
    from benchmarks.defaults.case import Case
    from benchmarks.defaults.parts import trust
    from da_keras.commands.suite.tasks import tasks_of

    data = Path(config.data_dir)
    parts: dict[str, tuple[Callable[[], Tasks], Callable[[Case], dict[str, float]]]] = {
        "office31": (functools.partial(tasks_of, "office31", data), office_split),
        "thirds": (functools.partial(_both_ways, data, *_PAIRS), every_third),
        "closed_field": (functools.partial(tasks_of, "field", data), trust),
        "closed_office31": (functools.partial(tasks_of, "office31", data), trust),
        "closed_pacs": (functools.partial(_both_ways, data, "pacs"), trust),
    }
    for part in values.parts or ():
        check_choice("parts", part, parts)
    for part in values.parts or parts:
        tasks, measure = parts[part]
        results: Results = {}
        for seed in map(int, values.seeds):
            for task, (source, target) in tasks().items():
                case = Case.of(dataclasses.replace(config, source=(source,), target=(target,), seed=seed))
                results.setdefault(task, []).append(measure(case))
                log.info("%s seed %d: %s", task, seed, results[task][-1])
        print(f"{part}, {config.backbone}, seeds {','.join(values.seeds)}\n\n{tabulate(results)}", flush=True)


if __name__ == "__main__":
    flags.DEFINE_list("parts", None, "Those of the command above. All by default.")
    flags.DEFINE_list("seeds", ["0", "1", "2"], "One run for each.")
    cli.define_flags("data_dir", "cache_dir", "backbone")
    cli.run(main)
