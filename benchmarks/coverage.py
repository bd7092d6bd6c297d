"""Simulates spot checks: how often an interval covers the accuracy on new scenes, and how often a promise is broken.

    python -m benchmarks.coverage --data_dir=<folder with the data sets>

A pair's target, with the model's probabilities, is the population. Each trial draws a target of new scenes from it
with replacement, and goes through the product's own draw, log, intervals and tests. The population has the true values.
"""

import argparse
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from scipy.special import softmax
from scipy.stats import norm

from da_keras.annotation import spot_check
from da_keras.annotation.log import Log
from da_keras.data.classes import Classes
from da_keras.data.entry import Entry
from da_keras.data.problem import NO_LABEL
from da_keras.evaluation.guarantees import Promise, certify, planned_size
from da_keras.evaluation.intervals import Sample

SCENARIOS = ("plain", "bursts", "skipped rows", "rows left out", "growing target")
_SCENES = 300


@dataclasses.dataclass(frozen=True)
class Population:
    probabilities: np.ndarray
    truth: np.ndarray

    @staticmethod
    @functools.cache
    def made_up(accuracy: float, seed: int) -> "Population":
        """Two classes with normal logits."""
        rng = np.random.default_rng(seed)
        truth = rng.integers(2, size=20_000)
        margins = rng.normal(norm.ppf(accuracy) * (2 * truth - 1))
        return Population(softmax(np.stack([-margins, margins], axis=1), axis=1), truth)

    @property
    def right(self) -> np.ndarray:
        return self.probabilities.argmax(axis=1) == self.truth


@functools.cache
def _image(number: int) -> Entry:
    return Entry(f"{number}.jpg", Path(), digest=f"{number:064x}")


class Trial:
    """A target whose rows are members of the population, and a person who labels what the spot check asks for."""

    def __init__(self, population: Population, seed: int) -> None:
        self.population, self.seed, self.rng, self.log = population, seed, np.random.default_rng(seed), Log()
        self.classes = Classes(tuple(map(str, range(population.probabilities.shape[1]))))
        self.members = self.scenes = np.zeros(0, int)

    def add(self, count: int, bursts: bool = False, among: np.ndarray | None = None) -> None:
        """A burst has four frames on average, and twice as many where the model is wrong."""
        members = self.rng.choice(len(self.population.truth) if among is None else among, count)
        frames = self.rng.geometric(np.where(self.population.right[members], 1 / 4, 1 / 8)) if bursts else 1
        self.scenes = np.append(self.scenes, np.repeat(len(self.scenes) + np.arange(count), frames))
        self.members = np.append(self.members, np.repeat(members, frames))

    def label(self, size: int = 0, skips: str = "", watched: tuple[int, ...] = ()) -> Sample:
        """One who skips passes over half of the mistakes and a twentieth of the rest, and may not say so."""
        images, right = [_image(row) for row in range(len(self.members))], self.population.right
        common = self.log, images, self.scenes, self.classes, self.seed, size, None, self.probabilities, watched
        for row, member in zip(rows := spot_check.draw(*common).open, self.members[rows], strict=True):
            is_skipped = skips and self.rng.random() < (0.05 if right[member] else 0.5)
            if not (is_skipped and skips == "rows left out"):
                self.log.answer(images[row], None if is_skipped else str(self.population.truth[member]))
        return spot_check.draw(*common).sample

    @property
    def probabilities(self) -> np.ndarray:
        return self.population.probabilities[self.members]


def covers(population: Population, scenario: str, seed: int) -> tuple[bool, float]:
    """Whether the interval holds the population's accuracy, and its width."""
    trial = Trial(population, seed)
    if scenario == "growing target":  # The surer half of the scenes comes first, and is checked before the other.
        doubtful, sure = np.array_split(np.argsort(population.probabilities.max(axis=1)), 2)
        trial.add(_SCENES // 2, among=sure)
        trial.label()
        trial.add(_SCENES // 2, among=doubtful)
    else:
        trial.add(_SCENES, bursts=scenario == "bursts")
    _, low, high = trial.label(skips=scenario if "rows" in scenario else "").accuracy(
        trial.probabilities.argmax(axis=1)
    )
    return low <= population.right.mean() <= high, high - low


def keeps(population: Population, promise: Promise, labels: int | None, seed: int, bursts: bool) -> tuple[bool, float]:
    """Whether the rule keeps the promise on the population, and the share that it answers there.

    Without a number of `labels`, the person goes on for as long as more are asked for.
    """
    trial = Trial(population, seed)
    trial.add(_SCENES if labels and labels <= 100 else 2 * _SCENES, bursts)
    size, done = labels or planned_size(promise, trial.probabilities), 0
    while size > done:
        sample = trial.label(done := size, watched=tuple(promise.min_recall))
        guarantee = certify(promise, trial.probabilities, trial.scenes, sample)
        size = done if labels else guarantee.size
    answered, right = ~guarantee.review(population.probabilities), population.right
    wrong = answered & ~right
    kept = [wrong[population.truth == c].mean() <= 1 - share for c, share in promise.min_recall.items()]
    return all(kept) and wrong.sum() <= (promise.max_error or 1) * answered.sum(), float(answered.mean())


def populations(data_dir: Path) -> Iterator[tuple[str, Population]]:
    """One image of each scene of each pair's target, under the default's posterior: as it is, and after 50 labels."""
    from da_keras import adaptation
    from da_keras.commands.config import Config
    from da_keras.commands.intake import Intake
    from da_keras.commands.plan import Plan
    from da_keras.commands.suite.tasks import tasks_of

    for task, (source, target) in (tasks_of("field", data_dir) | tasks_of("specialist", data_dir)).items():
        intake = Intake.read(config := Config(source=(source,), target=(target,)))
        setup = Plan.of(config).setup(problem := intake.problem())
        posterior = setup.infer(seen := setup.arrays(problem).observe())
        labels = {entry.digest: entry.label for camera in intake.targets.values() for entry in camera.entries}
        truth = np.array([problem.classes.index[labels[image.digest] or ""] for image in problem.target.images])
        rows = np.unique(seen.scenes, return_index=True)[1]
        yield task, Population(posterior.probabilities[rows], truth[rows])
        asked = adaptation.choose(posterior, seen.scenes, min(50, len(rows) // 3), rows[:0])
        given = np.full(len(truth), NO_LABEL)
        given[asked], rows = truth[asked], rows[~np.isin(seen.scenes[rows], seen.scenes[asked])]
        taught = posterior.condition(given, given != NO_LABEL)
        yield f"{task}, taught", Population(taught.probabilities[rows], truth[rows])


def report(found: Mapping[str, Population], trials: int) -> None:
    """Every second trial of a promise has bursts. The watched class is the rarest."""
    seeds = {name: range(i * trials, (i + 1) * trials) for i, name in enumerate(found)}
    good = np.array([population.right.mean() > 0.9 for population in found.values()])
    print(f"{len(found)} populations, {good.sum()} of them over 90% right; {trials} trials each.\n")
    print("| Spot check | Covered | Median width |\n| --- | ---: | ---: |")
    for scenario in SCENARIOS:
        results = np.array([covers(found[name], scenario, seed) for name in found for seed in seeds[name]])
        print(f"| {scenario} | {100 * results[:, 0].mean():.1f} | {100 * np.median(results[:, 1]):.0f} |", flush=True)
    print("\n| Promise | Labels | Broken | At worst | Answered, over 90% right | At worst | Answered, others |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    for error, recall, labels in ((0.1, None, 100), (0.1, None, None), (None, 0.9, None), (0.1, 0.9, None)):
        means = []
        for name, population in found.items():
            classes, counts = np.unique(population.truth, return_counts=True)
            promise = Promise(error, {int(classes[counts.argmin()]): recall} if recall else {})
            means.append(np.mean([keeps(population, promise, labels, s, bool(s % 2)) for s in seeds[name]], axis=0))
        broken, answered = 100 - 100 * np.array(means)[:, 0], 100 * np.array(means)[:, 1]
        cells = broken.mean(), broken.max(), answered[good].mean(), answered[good].min(), answered[~good].mean()
        flags = " and ".join(["error 10%"] * bool(error) + ["recall 90%"] * bool(recall))
        print(f"| {flags} | {labels or 'as asked'} |", *(f"{cell:.1f} |" for cell in cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--trials", type=int, default=25)
    flags = parser.parse_args()
    report(dict(populations(flags.data_dir)), flags.trials)


if __name__ == "__main__":
    main()
