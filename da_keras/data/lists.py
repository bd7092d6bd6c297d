"""Reads `path label` list files and CSV manifests."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from da_keras.data.entry import Entry
from da_keras.data.folders import IMAGE_SUFFIXES, name_key
from da_keras.errors import UserError
from da_keras.files import unescape_cell

_DELIMITERS = ",;\t|"
_PATH_HEADERS = ("path", "filepath", "imagepath", "file", "filename", "image")
_LABEL_HEADERS = ("label", "class", "classname", "category")
_PATH_THEN_LABEL = re.compile(rf"(.*\.(?:{'|'.join(IMAGE_SUFFIXES)}))\s+(.+)", re.IGNORECASE)
_ROWS_TO_EXAMINE = 50

Row = list[str]


def _locate(folder: Path, cell: str) -> tuple[str, Path]:
    """The cell's name and file. The name as written wins; then the same name as other systems spell it."""
    names = dict.fromkeys(n for text in (cell, cell.strip()) for n in (unescape_cell(text), text))
    for name in names:
        slashed = name.replace("\\", "/")
        for spelling in (name, slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))):
            if os.path.isfile(folder / spelling):
                return spelling, folder / spelling
    name = unescape_cell(cell.strip()).replace("\\", "/")
    return name, folder / name


def _exists(folder: Path, cell: str) -> bool:
    return os.path.isfile(_locate(folder, cell)[1])


def _split_on_space(folder: Path, line: str) -> Row:
    line = line.strip()
    if not line or _exists(folder, line):
        return [line]
    if line.startswith('"'):
        return next(csv.reader([line], delimiter=" ", skipinitialspace=True))
    match = _PATH_THEN_LABEL.fullmatch(line)
    return list(match.groups()) if match else line.rsplit(maxsplit=1)


def _column(header: Row, names: Sequence[str], file: Path) -> int | None:
    keys = [name_key(cell) for cell in header]
    name = next((name for name in names if name in keys), None)
    if name and keys.count(name) > 1:
        raise UserError(f"{file} has two columns named {name}.")
    return keys.index(name) if name else None


def _columns(rows: list[Row], file: Path) -> tuple[list[Row], int, int | None, int]:
    """The rows below any header, the path's column, the label's column, and the number of columns."""
    for i, row in enumerate(rows[:_ROWS_TO_EXAMINE]):
        if _exists(file.parent, row[0]):
            break
        if (path := _column(row, _PATH_HEADERS, file)) is not None:
            return rows[i + 1 :], path, _column(row, _LABEL_HEADERS, file), len(row)
    return rows, 0, 1, 2


def _cell(row: Row, column: int | None) -> str:
    return row[column] if column is not None and column < len(row) else ""


def _readings(text: str, file: Path) -> list[list[Row]]:
    """The rows under each way of splitting a line."""
    readings = [list(csv.reader(io.StringIO(text), delimiter=d, skipinitialspace=False)) for d in _DELIMITERS]
    readings.append([_split_on_space(file.parent, line) for line in text.split("\n")])
    return [[row for row in rows if "".join(row).strip()] for rows in readings]


def read_list(file: Path) -> list[Entry]:
    """The listed images with their labels as written. Paths are relative to the file.

    The separator is the one under which most rows name a file that exists.
    """
    try:
        readings = _readings(file.read_text(encoding="utf-8-sig"), file)
    except (UnicodeDecodeError, csv.Error) as error:
        raise UserError(f"{file} is not a folder or a UTF-8 list of images ({error}). Save it as CSV UTF-8.") from error

    def files_found(table: tuple[list[Row], int, int | None, int]) -> int:
        return sum(_exists(file.parent, _cell(row, table[1])) for row in table[0][:_ROWS_TO_EXAMINE])

    table = max((_columns(rows, file) for rows in readings), key=files_found)
    rows, path, label, width = table
    if not files_found(table):
        example = f" The first row is {','.join(rows[0])[:200]!r}." if rows else ""
        raise UserError(f"{file} names no image that exists. Paths are relative to {file.parent}.{example}")
    entries = []
    for row in rows:
        if row[0].startswith("#") and not _exists(file.parent, _cell(row, path)):
            continue
        if "".join(row[width:]).strip():
            raise UserError(
                f"{file}: the row {','.join(row)!r} has more than {width} cells. Quote names that hold the "
                "separator, and name the columns in a header with path and label."
            )
        name, location = _locate(file.parent, _cell(row, path))
        written = _cell(row, label).replace("\N{NO-BREAK SPACE}", " ").strip()
        entries.append(Entry(name, location, unescape_cell(written) or None))
    return entries


def folder_names_of_numbers(entries: Sequence[Entry]) -> dict[str, str]:
    """Names for a list's label numbers, where each number has a folder of its own. Otherwise nothing."""
    pairs = {(entry.label, entry.path.parent.name) for entry in entries if entry.label is not None}
    numbers, folders = {number for number, _ in pairs}, {folder for _, folder in pairs}
    numbered = all(number.isdecimal() for number in numbers) and not all(folder.isdecimal() for folder in folders)
    return dict(sorted(pairs)) if numbered and len(pairs) == len(numbers) == len(folders) else {}
