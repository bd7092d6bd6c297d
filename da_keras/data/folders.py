"""Finds the images in a folder, and reads its sub-folders as classes."""

import collections
import dataclasses
import itertools
import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from da_keras.data.decode import has_image_header
from da_keras.data.entry import Entry
from da_keras.errors import UserError
from da_keras.progress import log, some

# A file with one of these endings is meant as a picture, so it is named if it cannot be read.
IMAGE_SUFFIXES = ("jpg", "jpeg", "jpe", "jfif", "png", "webp", "bmp", "tif", "tiff", "gif", "heic", "heif", "avif")
_SYSTEM_NAMES = {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found"}


def _walk(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    real = folder.resolve()
    if any(ancestor.is_relative_to(real) for ancestor in ancestors):  # A link back up the tree.
        return
    with os.scandir(folder) as scan:
        names = sorted(child.name for child in scan)
    for name in names:
        if name.startswith(".") or name.casefold() in _SYSTEM_NAMES:
            continue
        if os.path.isdir(folder / name):
            yield from _walk(folder / name, (*ancestors, real))
        else:
            yield folder / name


def _is_image(path: Path) -> bool:
    if path.exists() and not path.is_file():  # Reading a pipe would hang.
        return False
    return path.suffix[1:].lower() in IMAGE_SUFFIXES or has_image_header(path)


def find_images(root: Path) -> list[Entry]:
    """Every picture under `root`, known by its ending or its content."""
    entries, others = [], []
    for path in _walk(root, ()):
        name = path.relative_to(root).as_posix()
        if _is_image(path):
            entries.append(Entry(name, path))
        else:
            others.append(name)
    if others:
        log.info("%s: ignored, since they are not images: %s", root, some(others))
    return entries


def folders_of(entry: Entry) -> tuple[str, ...]:
    return tuple(entry.name.split("/")[:-1])


def _wrapper_depth(folders: Sequence[tuple[str, ...]]) -> int:
    """How many leading levels, such as `images/`, hold a single folder with folders inside."""
    depth = 0
    while len({f[depth] for f in folders if len(f) > depth}) == 1 and any(len(f) > depth + 1 for f in folders):
        depth += 1
    return depth


def _refuse_domains(root: Path, folders: Sequence[tuple[str, ...]]) -> None:
    below = collections.defaultdict(list)
    for top, *rest in filter(None, set(folders)):
        below[top].append(tuple(rest))
    children = {}
    for top, paths in below.items():
        depth = _wrapper_depth(paths)
        children[top] = {name_key(path[depth]) for path in paths if len(path) > depth}
    alike: set[str] = set()
    for a, b in itertools.combinations([top for top in children if len(children[top]) > 1], 2):
        if 2 * len(children[a] & children[b]) > min(len(children[a]), len(children[b])):
            alike |= {a, b}
    if alike and 2 * len(alike) >= len(children):
        raise UserError(
            f"The folders in {root} ({some(sorted(alike))}) share their sub-folders' names, so they look like "
            f"domains. To train on one, pass --source={root / min(alike)}. If they are the classes, "
            "add --top_folders_are_classes."
        )


def label_by_top_folder(root: Path, entries: Sequence[Entry], top_folders_are_classes: bool) -> list[Entry]:
    """Labels each image with its class folder. Images beside the class folders get no label."""
    folders = [folders_of(entry) for entry in entries]
    depth = _wrapper_depth(folders)
    inner = [f[depth:] for f in folders]
    if not top_folders_are_classes:
        _refuse_domains(root.joinpath(*max(folders, key=len)[:depth]), inner)
    return [dataclasses.replace(e, label=f[0] if f else None) for e, f in zip(entries, inner, strict=True)]


def empty_class_folders(root: Path, entries: Sequence[Entry]) -> list[str]:
    """Folders beside the class folders in which no image was found."""
    folders = [folders_of(entry) for entry in entries]
    depth = _wrapper_depth(folders)
    used = {f[depth] for f in folders if len(f) > depth}
    names = (p.name for p in root.joinpath(*max(folders, key=len)[:depth]).iterdir() if os.path.isdir(p))
    return sorted(n for n in names if n not in used and not n.startswith(".") and n.casefold() not in _SYSTEM_NAMES)


def name_key(name: str) -> str:
    """What remains of a class name without case, spaces, hyphens and underscores."""
    folded = unicodedata.normalize("NFC", name.casefold())
    # A leading hyphen is a sign: -1 and 1 are different classes.
    sign = "-" if folded[:1] == "-" and folded[1:2].isdigit() else ""
    return sign + "".join(c for c in folded if c not in "-_" and not c.isspace())
