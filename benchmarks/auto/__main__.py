"""Measures the default on pairs of domains, and prints a table for each part and group of pairs.

python -m benchmarks.auto --data_dir=data/ --groups=specialist,field --parts=accuracy,stress
"""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from absl import flags

from da_keras import files
from da_keras.commands import cli
from da_keras.commands.suite.tables import markdown
from da_keras.errors import check_choice
from da_keras.progress import log

Means = Mapping[str, Mapping[str, float]]


def table(means: Means) -> str:
    columns = list(next(iter(means.values())))
    rows = {**means, "Mean": {column: np.mean([row[column] for row in means.values()]) for column in columns}}
    cells = [[name.replace("-", "→"), *(f"{row[column]:.1f}" for column in columns)] for name, row in rows.items()]
    return markdown(["Pair", *columns], cells)


def plot(curves: Mapping[str, Means], path: str) -> None:
    from matplotlib.figure import Figure

    from benchmarks.auto.labels import COUNTS, STRATEGIES

    figure = Figure((4.5 * len(curves), 3.2), layout="constrained")
    for axes, (group, means) in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True):
        for name, style in zip(STRATEGIES, ("o-", "s:", "^--", "d-."), strict=True):
            values = [np.mean([row[f"{name} {count}"] for row in means.values()]) for count in COUNTS]
            axes.plot(COUNTS, values, style, label=name, markersize=4)
        axes.set(title=f"{group.capitalize()} pairs", xlabel="Labels", ylabel="Accuracy (%)")
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    figure.savefig(path, dpi=100)


def main() -> None:
    values, config = flags.FLAGS, cli.config_from_flags()
    cli.require_paths(data_dir=config.data_dir)
    cli.start_tensorflow()
    from benchmarks.auto import case, labels, parts, tuning

    for name, choices in (("parts", parts.PARTS), ("groups", case.GROUPS)):
        for value in getattr(values, name):
            check_choice(name, value, choices)
    data, kept = Path(config.data_dir), Path(values.keep) if values.keep else None
    groups = {
        group: {name: folders for name, folders in case.pairs(group, data).items() if name in (values.pairs or [name])}
        for group in values.groups
    }
    folders = {name: each for group in groups.values() for name, each in group.items()}
    found = json.loads(kept.read_text(encoding="utf-8")) if kept and kept.exists() else {}
    for seed in values.seeds:
        for name, (source, target) in folders.items():
            pair = case.Pair(dataclasses.replace(config, source=(source,), target=(target,), seed=int(seed)))
            for part in values.parts:
                if (key := f"{part} {name} {seed}") not in found:
                    found[key] = parts.PARTS[part](pair)
                    log.info("Measured %s.", key)
                    if kept:
                        files.write_text(kept, json.dumps(found))

    def mean(part: str, name: str) -> dict[str, float]:
        runs = [found[f"{part} {name} {seed}"] for seed in values.seeds]
        return {column: float(np.mean([run[column] for run in runs])) for column in runs[0]}

    for part in values.parts:
        means = {name: mean(part, name) for name in folders}
        if part == "tuning":
            means = tuning.left_out(
                means, {name: Path(each[0]).relative_to(data).parts[0] for name, each in folders.items()}
            )
        tables = {group: {name: means[name] for name in names} for group, names in groups.items() if names}
        for group, rows in tables.items():
            if part == "curves":
                shown = [f"{name} {count}" for count in (10, 25, 50) for name in labels.STRATEGIES]
                rows = {name: {column: row[column] for column in shown} for name, row in rows.items()}
            print(f"{part}, {group}, {config.backbone}, seeds {','.join(values.seeds)}\n\n{table(rows)}")
        if part == "curves" and values.plot:
            plot(tables, values.plot)


if __name__ == "__main__":
    flags.DEFINE_list(
        "parts", ["accuracy"], "accuracy, stress, rare, names, peers, open_set, bar, curves, taught or tuning."
    )
    flags.DEFINE_list("groups", ["specialist", "field"], "specialist, field, office31 or pacs.")
    flags.DEFINE_list("pairs", None, "Only these, such as mnist-usps.")
    flags.DEFINE_list("seeds", ["0", "1", "2"], "One run for each.")
    flags.DEFINE_string("keep", "", "A JSON file of the figures so far. Those in it are not measured again.")
    flags.DEFINE_string("plot", "", "A picture of the curves.")
    cli.define_flags("data_dir", "cache_dir", "backbone")
    cli.run(main)
