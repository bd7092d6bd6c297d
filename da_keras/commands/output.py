"""Writes a command's `--output`, and replaces no file that holds someone's work."""

import csv
import math
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

from da_keras import files
from da_keras.data.cache import Cache
from da_keras.errors import UserError
from da_keras.evaluation.tables import PREDICTION_COLUMNS
from da_keras.store.directory import RunDirectory

# How far the scores of one model may differ between its formats, or between machines.
_ROUNDING = 0.01


def destination(output: Path) -> Path:
    """Where the bytes go: past any links, and never to one of a run's own files."""
    if output.is_dir() or output.is_block_device():
        raise UserError(f"--output: {output} is a {'folder' if output.is_dir() else 'disk'}. Name a file.")
    path = Path(os.path.realpath(output))
    run = RunDirectory(path.parent)
    if run.is_claimed and path in vars(run).values():
        raise UserError(f"--output: {output} is one of the run's own files. Choose another name.")
    return output if files.is_stream(output) else path


def has_content(path: Path) -> bool:
    return not files.is_stream(path) and path.exists() and path.stat().st_size > 0


def screen(path: Path | None) -> TextIO:
    """Where a command may speak without mixing its words into an output that is piped on."""
    return sys.stderr if path and files.is_stream(path) else sys.stdout


def _same(old: Sequence[str], new: Sequence[str]) -> bool:
    """Whether nothing is lost with the old row, which has no `known` if an earlier version wrote it."""
    try:
        scores = zip(old[2:], new[2:], strict=False)
        return old[:2] == new[:2] and all(
            a == b or math.isclose(float(a), float(b), abs_tol=_ROUNDING) for a, b in scores
        )
    except ValueError:
        return False


class PredictionsFile:
    """Replaces earlier predictions only if nobody has touched them.

    The cache has the hash of each file that was written here. Without that, the new rows must equal the old.
    """

    def __init__(self, output: Path, cache: Path) -> None:
        self.output, self.path, self._written = output, destination(output), Cache(cache, "predictions")
        self._digest = self._current()
        self._to_equal = self._old_rows() if self._digest and self._written.get(self._digest) is None else None

    def _current(self) -> str | None:
        return files.sha256(self.path) if has_content(self.path) else None

    def _refusal(self, cause: str) -> UserError:
        return UserError(f"--output: {self.output} {cause}. Choose another name, or delete it.")

    def _old_rows(self) -> list[list[str]]:
        with self.path.open(newline="", encoding="utf-8", errors="surrogateescape") as file:
            header = tuple(file.readline(100).rstrip("\r\n").split(","))
            if header not in (PREDICTION_COLUMNS, PREDICTION_COLUMNS[:3]):
                raise self._refusal("exists and is not a file of predictions")
            try:
                rows = [list(map(files.unescape_cell, row)) for row in csv.reader(file)]
            except csv.Error as error:
                raise self._refusal("has been edited") from error
        if any(len(row) != len(header) for row in rows):
            raise self._refusal("has been edited")
        return rows

    def _checked(self, rows: Iterable[list[str]]) -> Iterator[list[str]]:
        old = iter(self._to_equal or ())
        edited = "holds other predictions than these, perhaps corrected by hand"
        for row in rows:
            if self._to_equal is not None and not _same(next(old, []), row):
                raise self._refusal(f"{edited} (see {row[0]})")
            yield row
        if lost := next(old, None):
            raise self._refusal(f"{edited} (see {lost[0]})")
        if self._current() != self._digest:
            raise self._refusal("was changed while the command was running")

    def write(self, rows: Iterable[list[str]]) -> None:
        files.write_csv(self.path, PREDICTION_COLUMNS, self._checked(rows))
        if digest := self._current():
            self._written.put(digest, b"")
