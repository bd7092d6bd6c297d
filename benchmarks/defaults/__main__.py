"""Measures the defaults on a data set's tasks, and prints a table for each part. It resumes.

python -m benchmarks.defaults --data_dir=data/ --dataset=field --parts=accuracy,trust,names,labels,curve,later
"""

import dataclasses
import functools
import json
from pathlib import Path

import numpy as np
from absl import flags

from da_keras import files
from da_keras.commands import cli
from da_keras.errors import check_choice
from da_keras.progress import log

Results = dict[str, list[dict[str, float]]]


def tabulate(results: Results) -> str:
    """The mean over the seeds for each task, and over the tasks."""
    from da_keras.commands.suite.tables import markdown

    values = np.array([[list(figures.values()) for figures in seeds] for seeds in results.values()]).mean(axis=1)
    rows = zip([*results, "Mean"], [*values, values.mean(axis=0)], strict=True)
    header = ["Task", *next(iter(results.values()))[0]]
    return markdown(header, [[task.replace("-", "→"), *(f"{value:.1f}" for value in row)] for task, row in rows])


def plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    from benchmarks.defaults.parts import COUNTS

    def line(runs: list[dict[str, float]], kind: str) -> np.ndarray:
        return np.mean([[run["0"], *(run[f"{count} {kind}"] for count in COUNTS)] for run in runs], axis=0)

    figure = Figure((6.4, 3.4), layout="constrained")
    axes, counts, every = figure.subplots(), (0, *COUNTS), [run for runs in results.values() for run in runs]
    for i, runs in enumerate(results.values()):
        axes.plot(counts, line(runs, "chosen"), color="0.82", linewidth=1, label=None if i else "Each pair, chosen")
    axes.plot(counts, line(every, "chosen"), "o-", color="#0b62a4", label="Mean, chosen images")
    axes.plot(counts, line(every, "random"), "s--", color="#c2571a", label="Mean, random images")
    axes.set(xticks=counts, xlabel="Labels given", ylabel="Accuracy on the other images (%)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=110)


def main() -> None:
    values, config = flags.FLAGS, cli.config_from_flags()
    cli.require_paths(data_dir=config.data_dir)
    cli.start_tensorflow()
    from benchmarks.defaults.case import Case
    from benchmarks.defaults.parts import PARTS
    from da_keras.commands.suite.runner import code_id
    from da_keras.commands.suite.tasks import tasks_of

    for part in values.parts:
        check_choice("parts", part, PARTS)
    results: dict[str, Results] = {part: {} for part in values.parts}
    for seed in map(int, values.seeds):
        for task, (source, target) in tasks_of(values.dataset, Path(config.data_dir)).items():
            seeded = dataclasses.replace(config, source=(source,), target=(target,), seed=seed)
            case = functools.cache(functools.partial(Case.of, seeded))
            for part in values.parts:
                name = files.fingerprint([code_id(), values.dataset, task, part, seeded.model_settings()])[:24]
                if not (path := Path(values.output_dir, f"{name}.json")).exists():
                    files.write_json(path, PARTS[part](case()))
                results[part].setdefault(task, []).append(json.loads(path.read_text()))
                log.info("%s seed %d: %s", task, seed, results[part][task][-1])
    for part, found in results.items():
        print(f"{part}, {config.backbone}, seeds {','.join(values.seeds)}\n\n{tabulate(found)}")
    if "curve" in results:
        plot(results["curve"], Path(values.output_dir, "labels.png"))


if __name__ == "__main__":
    flags.DEFINE_string("dataset", "field", "field or office31.")
    flags.DEFINE_list("parts", ["accuracy", "trust"], "Any of accuracy, trust, names, labels, curve and later.")
    flags.DEFINE_list("seeds", ["0", "1", "2"], "One run for each.")
    flags.DEFINE_string("output_dir", "runs/defaults", "For each run's figures, and the plot of the curve.")
    cli.define_flags("data_dir", "cache_dir", "backbone")
    cli.run(main)
