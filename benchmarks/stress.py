"""The default method against source-only on hard targets, with its calibration and an ablation.

python -m benchmarks.stress --data_dir=data/
"""

import dataclasses
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from scipy.special import softmax

import da_keras
from benchmarks import stress_cases
from da_keras import files
from da_keras.evaluation import scoring
from da_keras.runs import cli
from da_keras.runs.config import Config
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
        "No votes beside the believed shares": Rules(caution=0),
        "No test for a shift": Rules(familiar=np.inf),
        "No test for faint classes": Rules(least_correlation=-np.inf),
        "No guards for small targets and close calls": Rules(least_images=0, least_per_class=0, lead=0),
    }


def measure(case: str, data: Path, config: Config, baselines: dict[str, Any], ablate: bool) -> dict[str, Any]:
    from da_keras import experiment
    from da_keras.methods.task import Pair
    from da_keras.runs.suite.runner import share_baseline
    from da_keras.training import devices, trainer

    source, classes, target, scored = stress_cases.build(case, data, config)
    trainer = trainer.Trainer(devices.discover())
    task = experiment.prepare(config, source.labelled, target.unlabelled, classes, trainer)
    share_baseline(task, source, baselines)
    start = time.process_time()
    choice = task.choice
    record: dict[str, Any] = {"seconds_to_choose": time.process_time() - start, "choice": choice.record}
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
        plain = dataclasses.replace(task.geometry)
        vars(plain)["agreeing_graph"] = plain.graph
        choices["No weakening of links where source-only disagrees"] = choose(plain, Rules())
        if config.backbone.startswith("dinov2"):
            halves = Pair(*(x[:, : x.shape[1] // 2] for x in task.inputs))
            class_token = dataclasses.replace(task, inputs=halves)
            share_baseline(class_token, source, baselines)
            choices["No patch tokens"] = class_token.choice
        record["ablation"] = {
            name: 100 * float(np.mean(each.beliefs.argmax(axis=1)[rows] == truth)) for name, each in choices.items()
        }
    return record


def tabulate(records: dict[str, list[dict[str, Any]]]) -> str:
    """The means over each case's seeds, and the worst seed's gain."""
    from da_keras.runs.suite.tables import markdown

    def scores(seeds: list[dict[str, Any]]) -> np.ndarray:
        keys = ("accuracy", "calibration_error", "accuracy_at_80_coverage")
        return np.array([[[r[name][key] for name in ("source_only", "adapted")] for key in keys] for r in seeds])

    def cells(seeds: list[dict[str, Any]]) -> list[str]:
        values = scores(seeds)
        gains = values[:, 0, 1] - values[:, 0, 0]
        pairs = [f"{before:.1f} → {after:.1f}" for before, after in values.mean(axis=0)]
        return [pairs[0], f"{gains.mean():+.1f}", f"{gains.min():+.1f}", *pairs[1:]]

    every = [record for seeds in records.values() for record in seeds]
    rows = [
        [f"`{case}`", f"{np.mean([r['adapted']['images'] for r in seeds]):.0f}", *cells(seeds)]
        for case, seeds in records.items()
    ]
    header = ["Case", "Images", "Accuracy", "Gain", "Worst seed", "Calibration error", "Accuracy at 80% coverage"]
    text = markdown(header, [*rows, ["All", "", *cells(every)]])
    if ablated := [record for record in every if "ablation" in record]:
        names = ablated[0]["ablation"]
        gains = {name: [r["ablation"][name] - r["source_only"]["accuracy"] for r in ablated] for name in names}
        rows = [[name, f"{np.mean(values):+.1f}", f"{min(values):+.1f}"] for name, values in gains.items()]
        text += "\n" + markdown(["Pseudo-labels from", "Mean gain", "Worst"], rows)
    return text + f"\nChoosing took at most {max(r['seconds_to_choose'] for r in every):.0f} seconds of CPU time.\n"


def main() -> None:
    values, config = flags.FLAGS, cli.config_from_flags()
    cli.require_paths(data_dir=config.data_dir)
    cli.start_tensorflow()
    from da_keras import defaults

    baselines: dict[str, Any] = {}

    def record(case: str, seed: int, ablate: bool) -> dict[str, Any]:
        seeded = defaults.resolve(dataclasses.replace(config, seed=seed))
        name = files.fingerprint([da_keras.__version__, case, seeded.model_settings(), ablate])[:24]
        if not (path := Path(values.output_dir, f"{name}.json")).exists():
            files.write_json(path, measure(case, Path(config.data_dir), seeded, baselines, ablate))
        return json.loads(path.read_text())

    for part in values.parts:
        ablated = values.seed[0] if values.ablation and part == "development" else None
        records = {case: [record(case, s, s == ablated) for s in values.seed] for case in stress_cases.CASES[part]}
        print(f"{part}, {config.method} on {config.backbone}, seeds {values.seed}\n\n{tabulate(records)}", flush=True)


if __name__ == "__main__":
    flags.DEFINE_multi_enum("parts", list(stress_cases.CASES), list(stress_cases.CASES), "Which cases to run.")
    flags.DEFINE_multi_integer("seed", [0, 1, 2], "Of training and of the subsets. Repeat it for several.", 0)
    flags.DEFINE_boolean("ablation", False, "Leave out each part of auto, on the development cases' first seed.")
    flags.DEFINE_string("output_dir", "runs/stress", "For each case's result, so that the command resumes.")
    cli.define_flags("data_dir", "cache_dir", "backbone", "method")
    cli.run(main)
