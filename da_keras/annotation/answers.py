"""The labels that a user has given a run, over all rounds. Images are known by their digests."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from da_keras import files
from da_keras.annotation import statements
from da_keras.annotation.log import Log
from da_keras.commands.intake import Intake
from da_keras.data.classes import NEW, Classes
from da_keras.data.entry import Entry
from da_keras.data.problem import NO_CLASS, NO_LABEL, Problem
from da_keras.errors import UserError
from da_keras.progress import log
from da_keras.selection import questions
from da_keras.store.directory import RunDirectory

_COLUMNS = ("path", "label", "sha256")
# Someone who works down a list leaves few gaps.
_IN_ORDER = 0.8


def _worked_through(asked: Sequence[str], labels: dict[str, str]) -> list[str]:
    """The longest start of a list of images that ends in a label and has few gaps."""
    done = np.array([digest in labels for digest in asked], bool)
    ends = np.flatnonzero(done & (done.cumsum() >= _IN_ORDER * np.arange(1, len(done) + 1)))
    return list(asked[: ends[-1] + 1]) if len(ends) else []


@dataclasses.dataclass(frozen=True)
class Answers:
    """Labels that teach, labels of the spot check, which only measure, and images that were passed over."""

    taught: dict[str, str]
    checked: dict[str, str]
    skipped: frozenset[str] = frozenset()

    def adding(self, labels: dict[str, str], spot_check: Sequence[str], asked: Sequence[str]) -> "Answers":
        """With a file's labels, which replace earlier ones of the same images.

        Those of the spot check's images measure, unless the file has them only by chance among other images that the
        user picked: such a choice is no random sample, and teaches.
        """
        drawn = set(spot_check) if set(labels) <= set(spot_check) else set(_worked_through(spot_check, labels))
        drawn = (drawn | set(self.checked)) - set(self.taught)
        taught = {**self.taught, **{digest: label for digest, label in labels.items() if digest not in drawn}}
        checked = {**self.checked, **{digest: label for digest, label in labels.items() if digest in drawn}}
        return Answers(taught, checked, (self.skipped | set(_worked_through(asked, labels))) - {*taught, *checked})

    @property
    def id(self) -> str:
        """Empty if there are no labels."""
        return files.fingerprint([self.taught, self.checked]) if self.taught or self.checked else ""

    def extended(self, classes: Classes) -> Classes:
        new = sorted(set(self.taught.values()) - {*classes.names, classes.other})
        return Classes((*classes.names, *new), classes.numbers)

    def applied(self, problem: Problem) -> Problem:
        """The problem with the labels that teach, and with any class that only they have."""
        classes, targets = self.extended(problem.classes), []
        for domain in problem.targets:
            labels = _indices(self.taught, domain.images, classes)
            targets.append(dataclasses.replace(domain, labels=np.where(labels == NO_LABEL, domain.labels, labels)))
        return Problem(problem.sources, targets, classes)

    def checks(self, problem: Problem) -> dict[int, int]:
        """The spot check's class indices by target row."""
        labels = _indices(self.checked, problem.target.images, problem.classes)
        return {int(row): int(labels[row]) for row in np.flatnonzero(labels != NO_LABEL)}


def _indices(labels: dict[str, str], images: Sequence[Entry], classes: Classes) -> np.ndarray:
    found = [classes.index.get(labels[i.digest], NO_CLASS) if i.digest in labels else NO_LABEL for i in images]
    return np.array(found, np.int32)


def gather(directory: RunDirectory, file: str, intake: Intake, seed: int, allow_new: bool) -> tuple[Answers, Answers]:
    """What the run has stored, and that together with the labels in `file` and in its own spot check."""
    entries = [entry for camera in intake.targets.values() for entry in camera.entries]

    ledger, classes = directory.ledger, intake.classes

    def read(path: Path) -> dict[str, str]:
        if not path.exists():
            return {}
        table = statements.read(path.absolute(), entries)
        said = statements.resolve(table, table.rows, entries, classes, allow_new, Log())
        return {each.image.digest: each.label for each in said if each.label}

    known = stored = Answers(read(directory.taught), read(directory.checked), frozenset(ledger.get("skipped", ())))
    classes = stored.extended(classes)
    spot_check = [intake.images[row].digest for row in questions.spot_check(len(intake.images), seed)]
    # Its labels were meant for `evaluate` alone until a run could take them.
    if directory.is_edited(directory.spot_check) and (file or directory.record()["format_version"] > 1):
        try:
            checks = read(directory.spot_check)
            known = known.adding(checks, list(checks), ())
        except UserError as error:
            log.warning("The spot check is not used. %s", error)
    if file:
        if not (labels := read(Path(file))) and not known.id:
            raise UserError(f"--labels: {file} has no labels yet. Fill in its label column.")
        known = known.adding(labels, spot_check, ledger.get("asked", ()))
    return stored, known


def store(directory: RunDirectory, answers: Answers, intake: Intake) -> None:
    names = {image.digest: image.name for image in intake.images}
    old = {*intake.classes.names, intake.classes.other}
    for path, labels in ((directory.taught, answers.taught), (directory.checked, answers.checked)):
        if labels:
            directory.write_table(
                path,
                _COLUMNS,
                ((names[digest], label if label in old else NEW + label, digest) for digest, label in labels.items()),
            )
    directory.note(skipped=sorted(answers.skipped))
