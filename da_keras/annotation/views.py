"""`taught.csv`, `checked.csv` and `spot_check.csv`: tables beside the log that show it, and that a user may edit."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from da_keras import files
from da_keras.annotation import statements
from da_keras.annotation.log import MEASURE, TEACH, Annotation, Log
from da_keras.annotation.statements import Statement
from da_keras.data.classes import NEW, Classes
from da_keras.data.entry import Entry
from da_keras.data.readers.records import read_lines

TAUGHT, CHECKED, SPOT_CHECK, TO_LABEL = "taught.csv", "checked.csv", "spot_check.csv", "to_label.csv"
NAMES = (SPOT_CHECK, CHECKED, TAUGHT)
_COLUMNS = ("path", "label", "sha256", "role")


def _last_view(log: Log, name: str) -> int | None:
    rows = reversed(range(len(log.entries)))
    return next((i for i in rows if log.entries[i].kind == "view" and log.entries[i].name == name), None)


def is_read(log: Log, file: Path) -> bool:
    """Whether the log has all that the table says."""
    last = _last_view(log, file.name)
    return file.is_file() and last is not None and log.entries[last].digest == files.sha256(file)


def passed_over(log: Log, said: Sequence[Statement]) -> set[str]:
    """In a list that was asked for, the images above the last label. Those below it were not reached."""
    if len({log.role(each.image.digest) for each in said}) != 1:
        return set()
    last = max((i for i, each in enumerate(said) if each.label), default=0)
    return {each.image.digest for each in said[:last]}


def _shown(log: Log, name: str) -> dict[str, str]:
    """The labels that the table held when it was last written or read."""
    last, role = _last_view(log, name), TEACH if name == TAUGHT else MEASURE
    answers = {entry.digest: entry for entry in log.entries[: last or 0] if entry.role and entry.kind != "ask"}
    shown = {digest: entry.label for digest, entry in answers.items() if entry.label and entry.role == role}
    return shown if last is None or log.entries[last].shown is None else dict(log.entries[last].shown or ())


def _edits(log: Log, name: str, said: Sequence[Statement]) -> Iterator[Annotation]:
    shown, passed, role = _shown(log, name), passed_over(log, said), None if name == TAUGHT else MEASURE
    today = log.labels(TEACH) | log.labels(MEASURE)
    for row, image, label in said:
        if label and label not in (shown.get(image.digest), today.get(image.digest)):
            yield Annotation("label", image.digest, role, label, image.name, name)
        elif (
            not label
            and name == SPOT_CHECK
            and image.digest not in log.answers
            and (row.label or image.digest in passed)
        ):
            yield Annotation("skip", image.digest, role, None, image.name, name)
    # The spot check lists only the part of its labels that today's sample has.
    listed = {each.image.digest for each in said} if name == SPOT_CHECK else shown.keys()
    for digest in sorted((listed & shown.keys() & today.keys()) - {each.image.digest for each in said if each.label}):
        yield Annotation("withdraw", digest, origin=name)


def take_edits(log: Log, images: Sequence[Entry], classes: Classes, allow_new: bool = False) -> None:
    """Stores the rows that were added, changed or deleted. A table that is gone takes nothing back."""
    for name in NAMES if log.path else ():
        file = log.path.with_name(name) if log.path else Path()
        if file.is_file() and not is_read(log, file):
            table = statements.read(file, images)
            said = statements.resolve(
                table, table.rows, images, log.extended(classes), allow_new, log, name == SPOT_CHECK
            )
            shown = tuple((each.image.digest, each.label) for each in said if each.label)
            log.append([*_edits(log, name, said), Annotation("view", files.sha256(file), name=name, shown=shown)])


def write(
    log: Log,
    images: Sequence[Entry],
    classes: Classes,
    spot_check: Sequence[Entry],
    keep: Callable[[Path], object],
) -> None:
    """Brings the tables up to date, after taking any edits that they hold.

    Args:
        images: the target's, copies included. The label of one that has left it is listed under its last name.
        classes: without those that labels add.
        keep: copies a table to which the user has added columns, before it is replaced.
    """
    if log.path is None:
        return
    take_edits(log, images, classes)
    names = {entry.digest: entry.name for entry in (*log.entries, *reversed(images)) if entry.name}
    old, checked = {*classes.names, classes.other}, log.labels(MEASURE)

    def cell(label: str) -> str:
        return label if label in old or not label else NEW + label

    # By absolute path, so that `evaluate` finds the images from anywhere.
    tables = {SPOT_CHECK: [(str(e.path.absolute()), cell(checked.get(e.digest, ""))) for e in spot_check]}
    for name, role in ((TAUGHT, TEACH), (CHECKED, MEASURE)):
        tables[name] = [(names[digest], cell(label), digest, role) for digest, label in log.labels(role).items()]
    for name, rows in tables.items():
        file = log.path.with_name(name)
        if file.is_file() and not set("".join(read_lines(file)[:1]).strip().split(",")) <= {*_COLUMNS, ""}:
            keep(file)
        if rows or file.exists() or name == SPOT_CHECK:
            files.write_csv(file, _COLUMNS[: 2 if name == SPOT_CHECK else None], rows)
            if not is_read(log, file):
                log.append([Annotation("view", files.sha256(file), name=name)])
