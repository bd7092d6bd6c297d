"""Markdown, LaTeX and CSV tables, with the paper's figures below ours."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from da_keras import files
from da_keras.commands.suite.published import FIGURES, TASKS
from da_keras.commands.suite.runner import Accuracies


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))


def _latex(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(row: Sequence[str]) -> str:
        return " & ".join(re.sub("[_%&#]", r"\\\g<0>", cell).replace("±", r"$\pm$") for cell in row) + r" \\"

    body = [line(header), r"\hline", *map(line, rows)]
    return "\n".join([rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", *body, r"\end{tabular}", ""])


def mean_and_deviation(values: Sequence[float]) -> str:
    return f"{np.mean(values):.1f}" + (f" ± {np.std(values, ddof=1):.1f}" if len(values) > 1 else "")


def with_mean(by_task: dict[str, list[float]]) -> list[list[float]]:
    """Each task's accuracies by seed, and then each seed's mean over the tasks."""
    return [*by_task.values(), np.mean(list(by_task.values()), axis=0).tolist()]


def write(folder: Path, dataset: str, setting: str, results: Accuracies) -> str:
    """Writes `<dataset>.md`, `.tex` and `.csv`, and returns the Markdown. Deviations are over seeds."""
    tasks, all_tasks = list(next(iter(results.values()))), TASKS.get(dataset, "").split()
    columns = [*tasks, "Avg."]
    rows: list[list[str]] = []
    records: list[tuple[str, ...]] = []
    for method, by_task in results.items():
        values = with_mean(by_task)
        rows.append([f"{method} ({setting})", *map(mean_and_deviation, values)])
        for column, seeds in zip(columns, values, strict=True):
            deviation = f"{np.std(seeds, ddof=1):.2f}" if len(seeds) > 1 else ""
            records.append(
                (method, f"measured, {setting}", column, f"{np.mean(seeds):.2f}", deviation, str(len(seeds)))
            )
    for method, line in FIGURES.get(dataset, {}).items():
        figures = dict(zip([*all_tasks, "Avg."], line.split(), strict=True))
        if tasks != all_tasks:
            figures["Avg."] = "-"  # The paper's mean covers other tasks than ours.
        rows.append([f"{method}, quoted from the paper", *(figures[column] for column in columns)])
        records += [(method, "quoted", column, figures[column], "", "") for column in columns if figures[column] != "-"]
    header = ["Method", *columns]
    files.write_csv(folder / f"{dataset}.csv", ("method", "origin", "task", "mean", "deviation", "seeds"), records)
    files.write_text(folder / f"{dataset}.tex", _latex(header, rows))
    files.write_text(folder / f"{dataset}.md", markdown(header, rows))
    return markdown(header, rows)
