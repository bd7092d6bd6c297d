"""Each part takes a case, and returns the figures of its table's columns."""

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.defaults.case import Case
from da_keras.data.problem import NO_LABEL
from da_keras.evaluation import scoring
from da_keras.fitting.fitted import Fitted
from da_keras.fitting.labels import learn
from da_keras.fitting.sight import Sight
from da_keras.fitting.start import Start
from da_keras.fitting.student import Student, distil
from da_keras.selection import questions, teaching
from da_keras.training.tower import Tower

COUNTS = (10, 25, 50, 100)
Figures = dict[str, float]


def _percent(flags: np.ndarray) -> float:
    return 100 * float(np.mean(flags))


def accuracy(case: Case) -> Figures:
    return {"Source only": case.accuracy("source_only"), "`auto`": case.accuracy()}


def names(case: Case) -> Figures:
    alone = case.without_source()
    return {"Names alone": alone.accuracy("source_only"), "`--classes`": alone.accuracy()}


def trust(case: Case) -> Figures:
    """What a user without any label of the target would be told."""
    outcome, told = case.fitted.outcome, case.told
    if outcome.study.known.all():  # Then `--unknown=never` trains the same head.
        closed = case.accuracy(outcome=dataclasses.replace(outcome, probabilities=outcome.seen.logits))
    else:
        closed = case.with_settings(unknown="never").accuracy()
    return {
        "Accuracy": case.accuracy(),
        "Lost to `unknown`": closed - case.accuracy(),
        "Confidence": told["mean_confidence"],
        "Gap": abs(told["mean_confidence"] - case.accuracy()),
        "In the range": 100.0 * (told["accuracy_range"][0] <= case.accuracy() <= told["accuracy_range"][1]),
        "Red": 100.0 * (told["colour"] == "red"),
        "Probably better": 100.0 * told["verdict"].startswith("Probably better"),
    }


def _asked(case: Case) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `to_label.csv`, and as many random ones. Both avoid the spot check."""
    outcome, seed = case.fitted.outcome, case.plan.config.seed
    spot_check = questions.spot_check(len(case.truth), seed)
    chosen = questions.most_useful(
        outcome.seen.target, outcome.probabilities.max(axis=1), spot_check[:0], spot_check, seed
    )
    return chosen, np.random.default_rng([seed, 1]).permutation(np.setdiff1d(np.arange(len(case.truth)), spot_check))


def _given(case: Case, rows: np.ndarray) -> np.ndarray:
    return np.where(np.isin(np.arange(len(case.truth)), rows), case.truth, NO_LABEL)


def labels(case: Case) -> Figures:
    """The classifier after the first fifty of `to_label.csv`, on the other images."""
    rows, rng = _asked(case)[0][:50], np.random.default_rng(case.plan.config.seed)
    given, fitted, classes = _given(case, rows), case.fitted, len(case.problem.classes.names)
    rest, slipped = given == NO_LABEL, given.copy()
    wrong = rng.choice(rows, 5, replace=False)
    slipped[wrong] = (given[wrong] + rng.integers(1, classes, 5)) % classes

    def right(given: np.ndarray) -> np.ndarray:
        problem = dataclasses.replace(
            case.problem, targets=[dataclasses.replace(case.problem.targets[0], labels=given)]
        )
        sight = dataclasses.replace(case.sight, problem=problem)
        taught = learn(sight, case.plan.recipe(problem), fitted.tower, fitted.outcome, {})
        return (taught.outcome.probabilities.argmax(axis=1) == case.truth)[rest]

    features, after = fitted.outcome.seen.target, right(given)
    head = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(features[rows], given[rows])
    checks = (scoring.measure(rng.permutation(after)[: min(50, len(rest) // 3)])["interval"] for _ in range(1000))
    return {
        "No labels": _percent((fitted.outcome.probabilities.argmax(axis=1) == case.truth)[rest]),
        "A head on the labels alone": _percent((head.predict(features) == case.truth)[rest]),
        "Fifty labels": _percent(after),
        "Five of them wrong": _percent(right(slipped)),
        "Interval covers": _percent(np.array([low <= _percent(after) <= high for low, high in checks])),
    }


def curve(case: Case) -> Figures:
    """The revised beliefs, from which the head would be trained, on the images without a label."""
    outcome, figures = case.fitted.outcome, {"0": case.accuracy()}
    orders = dict(zip(("chosen", "random"), _asked(case), strict=True))
    for count in COUNTS:
        for name, order in orders.items():
            seen = dataclasses.replace(outcome.seen, given=_given(case, order[:count]))
            study = teaching.revise(seen, outcome.study, softmax(seen.logits, axis=1), True)
            right = (study.beliefs.argmax(axis=1) == case.truth) & study.known
            figures[f"{count} {name}"] = _percent(right[seen.given == NO_LABEL])
    return figures


def later(case: Case) -> Figures:
    """A model that was adapted to one half of the target meets the other half."""
    digests = [image.digest for image in case.problem.target.images]
    half = set(np.random.default_rng(case.plan.config.seed).permutation(digests)[::2])
    first = case.with_target(lambda entry: entry if entry.digest in half else None)
    second = case.with_target(lambda entry: None if entry.digest in half else entry)
    teacher, seen, small = first.fitted, first.fitted.outcome.seen, case.plan.for_student("mobilenet_v2")
    sight = Sight(first.problem, small.reader, first.sight.devices, first.sight.seed)
    student = distil(sight, small.recipe(first.problem), teacher.outcome)

    def unseen(model: Fitted | Student, features: np.ndarray) -> float:
        answers = model.decision.probabilities(features, model.tower.outputs(features)).argmax(axis=1)
        return _percent(answers == second.truth)

    start = Start(
        seen.source, seen.labels, seen.origins, Tower(teacher.tower.head, adapted=False), "the deployed model"
    )
    return {
        "Deployed": unseen(teacher, second.sight.target),
        "Its student": unseen(student, small.reader.rows(second.problem.target.images, "target")),
        "Updated from the run": second.without_source(start).accuracy(),
        "Adapted from the source": second.accuracy(),
    }


PARTS: dict[str, Callable[[Case], Figures]] = {
    part.__name__: part for part in (accuracy, trust, names, labels, curve, later)
}
