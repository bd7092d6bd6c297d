"""The default method against source-only on hard targets, with its calibration and an ablation.

python -m benchmarks.stress --data_dir=data/
"""

import contextlib
import dataclasses
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from scipy.special import softmax

from benchmarks import stress_cases
from da_keras import cli, files, scoring
from da_keras.config import Config
from da_keras.selection.choice import Rules, choose
from da_keras.selection.geometry import Geometry


def _ablations() -> dict[str, Rules]:
    rules = Rules()

    def in_both(**changes: Any) -> Rules:
        recipes: dict[str, Any] = {n: dataclasses.replace(getattr(rules, n), **changes) for n in ("cautious", "bold")}
        return Rules(**recipes)

    return {
        "Everything": rules,
        "No smoothing over the graph": in_both(smoothing=0),
        "No self-training": in_both(rounds=0),
        "No belief in class shares": Rules(needed_fit=np.inf),
        "Class shares always believed": Rules(needed_fit=-np.inf, images_per_class=0, caution=0),
        "No vote for the cautious candidate": Rules(caution=0),
        "No test for a shift": Rules(familiar=np.inf),
        "No guards for small targets and close calls": Rules(least_images=0, least_per_class=0, lead=0),
    }


def measure(case: str, data: Path, config: Config, baselines: dict[str, Any], ablate: bool) -> dict[str, Any]:
    from da_keras import experiment
    from da_keras.methods.task import Pair
    from da_keras.reproduction.runner import share_baseline
    from da_keras.training import devices, loop

    source, classes, target, scored = stress_cases.build(case, data, config)
    trainer = loop.Trainer(devices.discover())
    task = experiment.prepare(config, source.labelled, target.unlabelled, classes, trainer)
    share_baseline(task, source, baselines)
    start = time.perf_counter()
    choice = task.choice
    record: dict[str, Any] = {"seconds_to_choose": time.perf_counter() - start, "choice": choice.record}
    features = experiment.prepare(config, source.labelled, scored.entries, classes, trainer).inputs.target
    truth = np.array([classes.index[entry.label or ""] for entry in scored.entries])
    for name, result in zip(("source_only", "adapted"), experiment.solve(task), strict=True):
        p = softmax(result.tower.outputs(features) / result.temperature, axis=1)
        record[name] = scoring.score(truth, p.argmax(axis=1), p.max(axis=1))
    if ablate and not case.endswith("unseen"):
        row = {entry.digest: i for i, entry in enumerate(target.unlabelled)}
        rows = [row[entry.digest] for entry in scored.entries]
        choices = {name: choose(task.geometry, rules) for name, rules in _ablations().items()}
        geometry = Geometry.of(task.inputs.source, task.labels, task.inputs.target, task.baseline_logits, whitening=0)
        choices["No whitening"] = choose(geometry, Rules())
        if config.backbone.startswith("dinov2"):
            halves = Pair(*(x[:, : x.shape[1] // 2] for x in task.inputs))
            class_token = dataclasses.replace(task, inputs=halves)
            share_baseline(class_token, source, baselines)
            choices["No patch tokens"] = class_token.choice
        record["ablation"] = {
            name: 100 * float(np.mean(each.beliefs.argmax(axis=1)[rows] == truth)) for name, each in choices.items()
        }
    return record


def tabulate(records: dict[str, dict[str, Any]]) -> str:
    from da_keras.reproduction.tables import markdown

    keys = ("accuracy", "calibration_error", "accuracy_at_80_coverage")
    scores = np.array(
        [[[r[name][key] for name in ("source_only", "adapted")] for key in keys] for r in records.values()]
    )

    def cells(row: np.ndarray) -> list[str]:
        pairs = [f"{before:.1f} → {after:.1f}" for before, after in row]
        return [pairs[0], f"{row[0, 1] - row[0, 0]:+.1f}", *pairs[1:]]

    rows = [
        [f"`{case}`", str(r["adapted"]["images"]), *cells(row)]
        for (case, r), row in zip(records.items(), scores, strict=True)
    ]
    header = ["Case", "Images", "Accuracy", "Gain", "Calibration error", "Accuracy at 80% coverage"]
    text = markdown(header, [*rows, ["Mean", "", *cells(scores.mean(axis=0))]])
    if ablated := [record for record in records.values() if "ablation" in record]:
        names = ablated[0]["ablation"]
        gains = {name: [r["ablation"][name] - r["source_only"]["accuracy"] for r in ablated] for name in names}
        rows = [[name, f"{np.mean(values):+.1f}", f"{min(values):+.1f}"] for name, values in gains.items()]
        text += "\n" + markdown(["Pseudo-labels from", "Mean gain", "Worst"], rows)
    return text


def main() -> None:
    values, config = flags.FLAGS, cli.config_from_flags()
    cli.require_paths(data_dir=config.data_dir)
    cli.start_tensorflow()
    from da_keras import defaults

    config = defaults.resolve(config)
    baselines: dict[str, Any] = {}
    for part in values.parts:
        records = {}
        for case in stress_cases.CASES[part]:
            path = Path(
                values.output_dir, files.fingerprint([case, config.model_settings(), values.ablation])[:24] + ".json"
            )
            with contextlib.suppress(FileNotFoundError):
                records[case] = json.loads(path.read_text())
            if case not in records:
                records[case] = measure(case, Path(config.data_dir), config, baselines, values.ablation)
                files.write_json(path, records[case])
        print(f"{part}, {config.method} on {config.backbone}, seed {config.seed}\n\n{tabulate(records)}", flush=True)


if __name__ == "__main__":
    flags.DEFINE_multi_enum("parts", list(stress_cases.CASES), list(stress_cases.CASES), "Which cases to run.")
    flags.DEFINE_boolean("ablation", False, "Also score auto's pseudo-labels with one part left out at a time.")
    flags.DEFINE_string("output_dir", "runs/stress", "For each case's result, so that the command resumes.")
    cli.define_flags("data_dir", "cache_dir", "backbone", "method", "seed")
    cli.run(main)
