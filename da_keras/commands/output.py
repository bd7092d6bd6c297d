"""Writes a command's `--output`, and replaces no file that holds someone's work."""

import os
import sys
from pathlib import Path
from typing import TextIO

from da_keras import files
from da_keras.errors import UserError
from da_keras.store.directory import RunDirectory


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
