"""Finds the images in a folder."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from da_keras.data.decode import IMAGE_SUFFIXES, has_image_header
from da_keras.data.entry import Entry
from da_keras.progress import log, some

_SYSTEM_NAMES = {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found"}


def has_image_suffix(name: str) -> bool:
    _, dot, suffix = name.rpartition(".")
    return bool(dot) and suffix.lower() in IMAGE_SUFFIXES


def is_hidden(name: str) -> bool:
    """`.22` is a calibre, and no system hides anything under such a name."""
    return name.casefold() in _SYSTEM_NAMES or (name.startswith(".") and not re.fullmatch(r"\.\d[^.]*", name))


def walk(folder: Path, depth: float = float("inf"), ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The files in a folder and in `depth` levels below it, without hidden ones."""
    real = folder.resolve()
    if any(ancestor.is_relative_to(real) for ancestor in ancestors):  # A link back up the tree.
        return
    for name in sorted(os.listdir(folder)):
        if is_hidden(name):
            continue
        if not os.path.isdir(folder / name):
            yield folder / name
        elif depth:
            yield from walk(folder / name, depth - 1, (*ancestors, real))


def is_image(path: Path) -> bool:
    """Whether its ending or content shows that it is meant as a picture, be it readable or not."""
    return has_image_suffix(path.name) or has_image_header(path)


def find_images(root: Path) -> list[Entry]:
    entries, others = [], []
    for path in walk(root):
        name = path.relative_to(root).as_posix()
        if (path.is_file() or not path.exists()) and is_image(path):  # Reading a pipe would hang.
            entries.append(Entry(name, path))
        else:
            others.append(name)
    if others:
        log.info("%s: ignored, since they are not images: %s", root, some(others))
    return entries


def folders_of(entry: Entry) -> tuple[str, ...]:
    return tuple(entry.name.split("/")[:-1])
