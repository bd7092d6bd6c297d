"""`taught.csv`, `checked.csv` and `spot_check.csv`: tables beside the log that show it, and that a user may edit."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from da_keras import files
from da_keras.annotation import statements
from da_keras.annotation.log import ANSWERS, MEASURE, TEACH, Annotation, Log
from da_keras.annotation.spot_check import EARLIER_RELEASE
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
    if last is not None and (read := log.entries[last].shown) is not None:
        return dict(read)
    before = [e for e in log.entries if e.origin == EARLIER_RELEASE] if last is None else log.entries[:last]
    answers = {entry.digest: entry for entry in before if entry.kind in ANSWERS}
    return {digest: entry.label for digest, entry in answers.items() if entry.label and entry.role == role}


def _edits(log: Log, name: str, said: Sequence[Statement]) -> Iterator[Annotation]:
    shown, role = _shown(log, name), None if name == TAUGHT else MEASURE
    today, passed = log.labels(TEACH) | log.labels(MEASURE), passed_over(log, said)
    for row, image, label in said:
        is_skipped = not label and image.digest not in log.answers and (row.label or image.digest in passed)
        if label and label not in (shown.get(image.digest), today.get(image.digest)):
            yield Annotation("label", image.digest, role, label, image.name, name)
        elif is_skipped and name == SPOT_CHECK:
            yield Annotation("skip", image.digest, role, None, image.name, name)
    if name != SPOT_CHECK:
        deleted = (shown.keys() & today.keys()) - {each.image.digest for each in said if each.label}
        yield from (Annotation("withdraw", digest, origin=name) for digest in sorted(deleted))


def take_edits(log: Log, images: Sequence[Entry], classes: Classes, allow_new: bool = False) -> None:
    """Stores the rows that were added, changed or deleted. A table that is gone takes nothing back."""
    for file in map(log.path.with_name, NAMES) if log.path else ():
        if file.is_file() and not is_read(log, file):
            table, known, as_asked = statements.read(file, images), log.extended(classes), file.name == SPOT_CHECK
            said = statements.resolve(table, table.rows, images, known, allow_new, log, as_asked)
            shown = tuple((each.image.digest, each.label) for each in said if each.label)
            view = Annotation("view", files.sha256(file), name=file.name, shown=shown)
            log.append([*_edits(log, file.name, said), view])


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
    names = {e.digest: e.name for e in log.entries if e.name} | {e.digest: e.name for e in reversed(images)}
    old, checked = {*classes.names, classes.other}, log.labels(MEASURE)

    def cell(label: str) -> str:
        return label if label in old or not label else NEW + label

    # By absolute path, so that `evaluate` finds the images from anywhere.
    tables = dict[str, Sequence[Sequence[str]]]()
    tables[SPOT_CHECK] = [(str(e.path.absolute()), cell(checked.get(e.digest, ""))) for e in spot_check]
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
