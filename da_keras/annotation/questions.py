"""Writes what a run asks its user to label."""

from collections.abc import Sequence

import numpy as np

from da_keras import files
from da_keras.annotation.answers import Answers
from da_keras.annotation.page import page
from da_keras.data.entry import Entry
from da_keras.data.problem import NO_LABEL, Problem
from da_keras.evaluation import tables
from da_keras.fitting.fitted import Outcome
from da_keras.selection import questions
from da_keras.store.directory import RunDirectory


def _untaught(problem: Problem, rows: np.ndarray) -> np.ndarray:
    return rows[problem.target.labels[rows] == NO_LABEL]


def write_spot_check(directory: RunDirectory, problem: Problem, images: Sequence[Entry], seed: int) -> None:
    """Brings its paths up to date, unless the user has written in it. `images` are the target's own."""
    if not directory.is_edited(directory.spot_check):
        rows = _untaught(problem, questions.spot_check(len(images), seed))
        directory.write_table(directory.spot_check, *tables.spot_check(problem, rows))


def write_questions(
    directory: RunDirectory, outcome: Outcome, problem: Problem, answers: Answers, images: Sequence[Entry], seed: int
) -> None:
    digests = np.array([image.digest for image in problem.target.images])
    spot_check = _untaught(problem, questions.spot_check(len(images), seed))
    barred = np.union1d(spot_check, np.flatnonzero(np.isin(digests, [*answers.checked, *answers.skipped])))
    labelled = np.flatnonzero(problem.target.labels != NO_LABEL)
    rows = questions.most_useful(outcome.seen.target, outcome.probabilities.max(axis=1), labelled, barred, seed)
    directory.write_table(directory.to_label, *tables.to_label(problem, rows))
    examples = page.choose_examples(problem, outcome.probabilities, spot_check)
    unanswered = spot_check[~np.isin(digests[spot_check], list(answers.checked))]
    run_id = files.fingerprint([directory.record()["data"], str(directory.path.absolute()), answers.id])
    text = page.render(problem, problem.classes.names, examples, rows, unanswered, outcome.probabilities, run_id)
    files.write_text(directory.label_page, text)
    directory.note(asked=digests[rows].tolist())
