"""The accuracy of `auto`'s beliefs against the baseline's on hard cases, and an ablation.

python -m benchmarks.stress --data_dir=data/

Cases with the same source share one source-only head. No head is taught the beliefs, and no image is called unknown.
"""

import dataclasses
import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from absl import flags

from benchmarks import stress_cases
from da_keras import files
from da_keras.data.problem import Problem
from da_keras.runs import cli
from da_keras.selection.candidates import Recipe
from da_keras.selection.choice import Rules, choose, infer
from da_keras.selection.geometry import Geometry
from da_keras.selection.observations import Observations

if TYPE_CHECKING:
    from da_keras.runs.plan import Plan

_ABLATIONS = {
    "Everything": Rules(),
    "No names": Rules(names=0),
    "No smoothing over the graph": Rules(Recipe(smoothing=0)),
    "No pull on the shares": Rules(Recipe(tolerance=1e-9)),
    "A firm pull on the shares": Rules(Recipe(tolerance=np.inf)),
    "No test for a shift": Rules(familiar=np.inf),
    "No test for a collapse": Rules(overshoot=np.inf),
    "Starts averaged even if they disagree": Rules(agreement=0),
    "No vote for the baseline": Rules(vote=0),
}


def observe(problem: Problem, plan: "Plan", baselines: dict[str, Any]) -> Observations:
    from da_keras.fitting.sight import Sight
    from da_keras.training import devices
    from da_keras.training.heads import Moments
    from da_keras.training.learner import Learner
    from da_keras.training.trainer import Trainer

    sight = Sight(problem, plan.reader, devices.discover(), plan.config.seed)
    if sight.start:
        return sight.through(sight.start.tower)
    recipe = plan.recipe(problem)
    key = files.fingerprint([vars(recipe), [image.digest for image in problem.source.images]])
    if key not in baselines:
        learner = Learner(recipe, plan.backbone, Trainer(sight.devices), Moments.of(sight.frozen.source))
        baselines[key] = learner.fit("source_only", learner.new_tower(len(problem.classes.names)), sight.frozen)
    return sight.through(baselines[key])


def measure(seen: Observations, truth: np.ndarray, ablate: bool) -> dict[str, Any]:
    def accuracy(scores: np.ndarray) -> float:
        return 100 * float(np.mean((scores.argmax(axis=1) == truth)[truth >= 0]))

    start = time.process_time()
    choice = infer(seen)
    record = {**choice.record, "seconds": time.process_time() - start, "images": int(np.sum(truth >= 0))}
    record.update(baseline=accuracy(seen.logits), auto=accuracy(choice.beliefs))
    if ablate:
        geometry = Geometry.of(seen)
        record["ablation"] = {name: accuracy(choose(seen, geometry, r).beliefs) for name, r in _ABLATIONS.items()}
    return record


def tabulate(records: dict[str, list[dict[str, Any]]]) -> str:
    """A row for each pair, with the mean gain of each kind of case over its seeds, and then the runs that lost."""
    from da_keras.runs.suite.tables import markdown

    def lost(record: dict[str, Any], accuracy: float) -> bool:
        return record["baseline"] - accuracy > max(1, 100 / record["images"]) + 1e-6

    def means(some: list[dict[str, Any]]) -> list[str]:
        return [f"{np.mean([record[key] for record in some]):.1f}" for key in ("baseline", "auto")]

    pairs: dict[str, list[dict[str, Any]]] = {}
    gains: dict[str, list[str]] = {}
    for case, seeds in records.items():
        pair, _, kind = case.partition(":")
        pairs.setdefault(pair, []).extend(seeds)
        gains.setdefault(pair, []).append(f"{kind} {np.mean([r['auto'] - r['baseline'] for r in seeds]):+.1f}")
    every = [record for seeds in records.values() for record in seeds]
    rows = [[pair.replace(">", "→"), *means(some), ", ".join(gains[pair])] for pair, some in pairs.items()]
    text = markdown(["Pair", "Baseline", "`auto`", "Gains"], [*rows, [f"All {len(every)} runs", *means(every), ""]])
    losers = [(case, r) for case, seeds in records.items() for r in seeds if lost(r, r["auto"])]
    named = "; ".join(f"`{case}` ({' to '.join(means([r]))} on {r['images']} images)" for case, r in losers)
    text += f"\nLost more than a point and an image: {named or 'none'}.\n"
    text += f"Called convincing: {sum(r['convincing'] for r in every)} runs, "
    text += f"{sum(r['convincing'] for _, r in losers)} of them among those that lost.\n"
    if ablated := [record for record in every if "ablation" in record]:
        rows = []
        for name in _ABLATIONS:
            changes = [r["ablation"][name] - r["baseline"] for r in ablated]
            count = sum(lost(r, r["ablation"][name]) for r in ablated)
            rows.append([name, f"{np.mean(changes):+.1f}", f"{min(changes):+.1f}", str(count)])
        text += "\n" + markdown(["Beliefs from", "Mean gain", "Worst", "Runs that lost"], rows)
    return text + f"\nThe slowest case took {max(r['seconds'] for r in every):.1f} seconds of CPU time.\n"


def main() -> None:
    values, config = flags.FLAGS, cli.config_from_flags()
    cli.require_paths(data_dir=config.data_dir)
    cli.start_tensorflow()
    from da_keras.runs.plan import Plan
    from da_keras.runs.suite.runner import code_id

    plans = [Plan.of(dataclasses.replace(config, seed=seed, finetune=False)) for seed in values.seed]
    baselines: dict[str, Any] = {}
    code = [code_id(), files.sha256(Path(__file__)), files.sha256(Path(stress_cases.__file__))]

    def record(case: str, plan: "Plan", ablate: bool) -> dict[str, Any]:
        problem, truth = stress_cases.build(case, Path(config.data_dir).expanduser(), config.places, plan.config.seed)
        images = [image.digest for rows in (problem.source, problem.target) for image in rows.images]
        name = files.fingerprint([code, case, plan.config.model_settings(), images, ablate])[:24]
        if not (path := Path(values.output_dir, f"{name}.json")).exists():
            files.write_json(path, {"case": case, **measure(observe(problem, plan, baselines), truth, ablate)})
        return json.loads(path.read_text(encoding="utf-8"))

    for part in values.parts:
        ablate = values.ablation and part == "development"
        records = {case: [record(case, plan, ablate) for plan in plans] for case in stress_cases.CASES[part]}
        print(f"{part}, {config.backbone}, seeds {values.seed}\n\n{tabulate(records)}", flush=True)


if __name__ == "__main__":
    flags.DEFINE_multi_enum("parts", ["development", "held_out", "names"], list(stress_cases.CASES), "Cases to run.")
    flags.DEFINE_multi_integer("seed", [0], "Of training and of the subsets. Repeat it for several.", 0)
    flags.DEFINE_boolean("ablation", False, "Leave out each part of auto, on the development cases.")
    flags.DEFINE_string("output_dir", "runs/stress", "For each case's result, so that the command resumes.")
    cli.define_flags("data_dir", "cache_dir", "backbone")
    cli.run(main)
