"""Reads the labels that someone gave to some of a target's images, for the model to learn from."""

import collections
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from da_keras.data.classes import NEW, Classes
from da_keras.data.entry import Entry
from da_keras.data.names import is_slip, nearest
from da_keras.data.readers import finders
from da_keras.data.readers.lists import image_of, refuse_other_kinds
from da_keras.data.readers.tables import Row, Table, read_table
from da_keras.errors import UserError


def _meanings(table: Table, rows: Sequence[Row], classes: Classes, allow_new: bool) -> dict[str | None, str]:
    """The class of each label as it is written."""
    counts = collections.Counter(row.label for row in rows)
    first = {row.label: row for row in reversed(rows)}
    known, meanings = Classes(tuple(dict.fromkeys((*classes.names, classes.other))), classes.numbers), {}
    # Of two alike new names, the commoner is taken as meant.
    for label in sorted(counts, key=lambda label: (not str(label).startswith(NEW), -counts[label], first[label].line)):
        written = unicodedata.normalize("NFC", str(label))
        name = written.removeprefix(NEW).strip()
        meant = known.match(written) or known.match(name) or known.numbered(name)
        if not meant:
            slips = [other for other in known.names if is_slip(name, other)]
            if not (allow_new and name) or (slips and name == written):
                advice = f" If it is a new class, write {NEW}{name}." if allow_new else ""
                raise UserError(
                    f"{table.at(first[label])}: {label!r} is not a class. "
                    f"The nearest is {nearest(name, slips or known.names)!r}.{advice}"
                )
            known, meant = Classes((*known.names, name), known.numbers), name
        meanings[label] = meant
    return meanings


def read_labels(
    path: str | os.PathLike[str], images: Sequence[Entry], classes: Classes, allow_new: bool = False
) -> dict[str, str]:
    """The label of each image that has one, by its digest: a class, or `unknown`.

    Args:
        path: a list of paths, as the images are named, and labels. Rows without a label are passed over.
        images: the target's checked images, copies included, since each has a name of its own.
        allow_new: whether a label may add a class. One that looks like a slip must then be written `new:<name>`.
    """
    file = Path(os.path.abspath(os.path.expanduser(path)))
    if file.is_dir() or not file.exists():
        raise UserError(f"--labels: {path} {'is a folder, not a CSV file' if file.is_dir() else 'does not exist'}.")
    refuse_other_kinds(file)
    table = read_table(file, [finders.InDomain(images, file.parent)])
    if table.fault or table.hint:
        raise UserError(table.fault or table.hint)
    rows = [row for row in table.rows if row.label and not classes.is_placeholder(row.label)]
    found = []
    for row in rows:
        if (image := image_of(table, row)) is None:
            written = finders.as_written(row.path)
            names = (str(entry.path) if os.path.isabs(written) else entry.name for entry in images)
            raise UserError(
                f"{table.at(row)}: {written[:200]!r} is not in the target. The nearest is {nearest(written, names)!r}."
            )
        found.append(image)
    meanings, given = _meanings(table, rows, classes, allow_new), dict[str, Row]()
    for row, image in zip(rows, found, strict=True):
        earlier = given.setdefault(image.digest, row)
        if meanings[earlier.label] != meanings[row.label]:
            raise UserError(
                f"{table.at(row)}: {row.path!r} is labelled {row.label!r}, but line {earlier.line} labels the same "
                f"image ({earlier.path!r}) {earlier.label!r}. Keep one."
            )
    return {digest: meanings[row.label] for digest, row in given.items()}
