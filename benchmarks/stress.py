"""The default classifier against its baseline on hard cases, what the report would say of it, and an ablation.

python -m benchmarks.stress --data_dir=data/

Images of no class are not scored. The ablation scores `auto`'s beliefs, before a head is taught them.
"""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from absl import flags

from da_keras import files
from da_keras.commands import cli
from da_keras.errors import check_choice
from da_keras.selection.candidates import Recipe
from da_keras.selection.choice import Rules, choose
from da_keras.selection.geometry import Geometry

if TYPE_CHECKING:
    from benchmarks.defaults.case import Case

Record = dict[str, Any]

_ABLATIONS = {
    "Everything": Rules(),
    "No names": Rules(names=0),
    "No smoothing over the graph": Rules(Recipe(smoothing=0)),
    "No pull on the shares": Rules(Recipe(tolerance=1e-9)),
    "A firm pull on the shares": Rules(Recipe(tolerance=np.inf)),
    "No test for a shift": Rules(familiar=np.inf),
    "No test for a collapse": Rules(overshoot=np.inf),
    "Starts averaged even if they disagree": Rules(agreement=0),
    "No vote for the baseline": Rules(sure=0),
}


def measure(case: "Case", ablate: bool) -> Record:
    outcome, told, scored = case.fitted.outcome, case.told, case.truth >= 0

    def accuracy(scores: np.ndarray) -> float:
        return 100 * float(np.mean((scores.argmax(axis=1) == case.truth)[scored]))

    record = {
        "images": int(scored.sum()),
        "baseline": accuracy(outcome.baseline),
        "auto": accuracy(outcome.probabilities),
        "confidence": 100 * float(outcome.probabilities[scored].max(axis=1).mean()),
        "red": told["colour"] == "red",
        "convincing": told["verdict"].startswith("Probably better"),
    }
    if ablate:
        seen = dataclasses.replace(outcome.seen, logits=np.log(outcome.baseline + 1e-30))
        geometry = Geometry.of(seen)
        record["ablation"] = {name: accuracy(choose(seen, geometry, r).beliefs) for name, r in _ABLATIONS.items()}
    return record


def tabulate(records: dict[str, list[Record]]) -> str:
    """A row for each pair, with the mean gain of each kind of case over its seeds, and then the runs that failed."""
    from da_keras.commands.suite.tables import markdown

    def lost(record: Record, accuracy: float) -> bool:
        return record["baseline"] - accuracy > max(1, 100 / record["images"]) + 1e-6

    def means(some: list[Record]) -> list[str]:
        return [f"{np.mean([record[key] for record in some]):.1f}" for key in ("baseline", "auto")]

    pairs: dict[str, list[Record]] = {}
    gains: dict[str, list[str]] = {}
    for case, seeds in records.items():
        pair, _, kind = case.partition(":")
        pairs.setdefault(pair, []).extend(seeds)
        gains.setdefault(pair, []).append(f"{kind} {np.mean([r['auto'] - r['baseline'] for r in seeds]):+.1f}")
    every = [record for seeds in records.values() for record in seeds]
    rows = [[pair.replace(">", "→"), *means(some), ", ".join(gains[pair])] for pair, some in pairs.items()]
    text = markdown(["Pair", "Baseline", "`auto`", "Gains"], [*rows, [f"All {len(every)} runs", *means(every), ""]])
    faults: dict[str, Callable[[Record], bool]] = {
        "Lost more than a point and an image": lambda r: lost(r, r["auto"]),
        'Lost so, and called "probably better"': lambda r: lost(r, r["auto"]) and r["convincing"],
        "Under 50%, and not red": lambda r: r["auto"] < 50 and not r["red"],
        "Over 85%, and red": lambda r: r["auto"] > 85 and r["red"],
        "Confidence over 15 points too high": lambda r: r["confidence"] > r["auto"] + 15,
    }
    for name, has_fault in faults.items():
        found = [(case, r) for case, seeds in records.items() for r in seeds if has_fault(r)]
        named = "; ".join(f"`{case}` ({' to '.join(means([r]))} on {r['images']} images)" for case, r in found)
        text += f"\n{name}: {named or 'none'}."
    text += f'\n{sum(r["convincing"] for r in every)} runs were called "probably better".\n'
    if ablated := [record for record in every if "ablation" in record]:
        rows = []
        for name in _ABLATIONS:
            changes = [r["ablation"][name] - r["baseline"] for r in ablated]
            count = sum(lost(r, r["ablation"][name]) for r in ablated)
            rows.append([name, f"{np.mean(changes):+.1f}", f"{min(changes):+.1f}", str(count)])
        text += "\n" + markdown(["Beliefs from", "Mean gain", "Worst", "Runs that lost"], rows)
    return text


def main() -> None:
    values, config = flags.FLAGS, cli.config_from_flags()
    cli.require_paths(data_dir=config.data_dir)
    cli.start_tensorflow()
    from benchmarks import stress_cases
    from benchmarks.defaults.case import Case
    from da_keras.commands.plan import Plan
    from da_keras.commands.suite.runner import code_id
    from da_keras.features.reader import FeatureReader

    class ReadOnce(FeatureReader):
        """Close calls are not read again in float32, which would take most of the time."""

        is_rounded = False

    plans = [Plan.of(dataclasses.replace(config, seed=seed, finetune=False)) for seed in map(int, values.seeds)]
    plans = [dataclasses.replace(plan, reader=ReadOnce(plan.backbone)) for plan in plans]
    code = [code_id(), files.sha256(Path(__file__)), files.sha256(Path(stress_cases.__file__))]

    def record(case: str, plan: Plan, ablate: bool) -> Record:
        intake = stress_cases.build(case, Path(config.data_dir).expanduser(), config.places, plan.config.seed)
        name = files.fingerprint([code, case, plan.config.model_settings(), intake.hashes(), ablate])[:24]
        if not (path := Path(values.output_dir, f"{name}.json")).exists():
            files.write_json(path, {"case": case, **measure(Case(plan, intake), ablate)})
        return json.loads(path.read_text(encoding="utf-8"))

    for part in values.parts or ():
        check_choice("parts", part, stress_cases.CASES)
    for part in values.parts or stress_cases.CASES:
        ablate = values.ablation and part == "development"
        records = {case: [record(case, plan, ablate) for plan in plans] for case in stress_cases.CASES[part]}
        print(f"{part}, {config.backbone}, seeds {','.join(values.seeds)}\n\n{tabulate(records)}", flush=True)


if __name__ == "__main__":
    flags.DEFINE_list("parts", None, "Any of development, held_out, new_images and names. All by default.")
    flags.DEFINE_list("seeds", ["0", "1", "2"], "Of training and of the subsets.")
    flags.DEFINE_boolean("ablation", False, "Leave out each part of auto, on the development cases.")
    flags.DEFINE_string("output_dir", "runs/stress", "For each case's result, so that the command resumes.")
    cli.define_flags("data_dir", "cache_dir", "backbone")
    cli.run(main)
