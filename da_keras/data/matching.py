"""Reads the folders or labels that came with a set of images as the classes of a model, or as none of them."""

import collections
import dataclasses
from collections.abc import Collection, Sequence

from da_keras.data.classes import NEW, Classes
from da_keras.data.entry import Entry
from da_keras.data.names import is_slip, name_key
from da_keras.data.readers.folder_names import is_date, is_held_out, is_incidental
from da_keras.data.readers.folders import folders_of
from da_keras.data.readers.lists import folder_names_of_numbers
from da_keras.data.unknown import UNKNOWN
from da_keras.progress import log, some

_Folders = tuple[str, ...]


def _rank(name: str) -> int | None:
    """The place of `2` or `b` in a numbering."""
    if name.isdecimal():
        return int(name)
    return ord(name.lower()) - ord("a") + 1 if len(name) == 1 and name.isascii() and name.isalpha() else None


def _are_classes(names: Collection[str], dated: bool, classes: Classes, trusted: bool) -> bool:
    """Whether folders with bare numbers or letters are classes, where they might be cameras or months."""
    share = len(set(map(classes.match, names)) - {None}) / len(classes.names)
    extra = not all(map(classes.match, names))
    if dated:
        return set(names) == set(classes.names) and not all(1 <= (_rank(name) or 0) <= 12 for name in names)
    ranks = sorted({_rank(name) or 0 for name in names})
    if ranks[0] <= 1 and ranks == list(range(ranks[0], ranks[-1] + 1)):
        return share == 1 or (share > 0.75 and not extra)
    return trusted or share > 0.5 or not all(name.isdecimal() for name in names)


def _level(folders: _Folders) -> _Folders:
    """The same for all the folders that stand side by side, be it under different cameras or dates."""
    above = folders[:-1]
    return tuple(
        "/date" if is_date(name) else "/" if is_incidental(above[: i + 1]) or _rank(name) is not None else name
        for i, name in enumerate(above)
    )


def _classes_of_folders(folders: set[_Folders], classes: Classes, trusted: bool) -> dict[_Folders, str | None]:
    ways = {path: [path[: i + 1] for i in range(len(path))] for path in folders}
    levels = {folder: _level(folder) for folder in set().union(*ways.values())}
    numbered = collections.defaultdict(set)  # By depth, since one camera may have seen only a few of the classes.
    for folder, level in levels.items():
        if _rank(folder[-1]) is not None:
            numbered[len(level), folder[-1].isdecimal() and level[-1:] == ("/date",)].add(folder[-1])
    believed = {place for place, names in numbered.items() if _are_classes(names, place[1], classes, trusted)}
    with_held_out = {level for folder, level in levels.items() if is_held_out(folder[-1]) and is_incidental(folder)}

    def match(folder: _Folders) -> str | None:
        name, level = folder[-1], levels[folder]
        if _rank(name) is not None and (len(level), name.isdecimal() and level[-1:] == ("/date",)) not in believed:
            return None
        return classes.match(name)

    matches, at_level = {folder: match(folder) for folder in levels}, collections.defaultdict(set)
    for folder, name in matches.items():
        at_level[levels[folder]].update([name] if name else [])
    for folder, name in matches.items():  # `train` beside `test` and no other class is a split.
        if name and at_level[levels[folder]] == {name} and levels[folder] in with_held_out and is_incidental(folder):
            matches[folder], at_level[levels[folder]] = None, set()
    holding = {
        folder for path in folders for i, folder in enumerate(ways[path]) if any(map(matches.get, ways[path][i:]))
    }
    at_depth: dict[int, set[str]] = collections.defaultdict(set)
    for level, names in at_level.items():
        at_depth[len(level)] |= names

    def is_other(folder: _Folders) -> bool:
        beside = len(at_level[levels[folder]])
        if name_key(folder[-1]) == UNKNOWN:
            return folder not in holding and (trusted or bool(holding))
        among_classes = beside >= (1 if trusted else min(2, len(classes.names) / 2))
        numbered_class = folder[-1].isdecimal() and all(name.isdecimal() for name in classes.names)
        return among_classes and folder not in holding and (numbered_class or not is_incidental(folder))

    def label(path: _Folders) -> str | None:
        if found := list(filter(matches.get, ways[path])):
            return matches[max(found, key=lambda folder: len(at_depth[len(folder) - 1]))]
        return classes.other if any(map(is_other, ways[path])) else None

    return {path: label(path) for path in folders}


def _name_others(kind: str, names: Collection[str], classes: Classes) -> None:
    def with_hint(name: str) -> str:
        alike = next((other for other in classes.names if is_slip(name.rpartition("/")[2], other)), None)
        return f"{name} (is it {alike}?)" if alike else name

    if names := sorted(name for name in names if name_key(name.rpartition("/")[2]) != UNKNOWN):
        shown = [*map(with_hint, names[:50]), *names[50:]]
        log.warning(
            "These %s match no class, so the right answer for their images is unknown: %s", kind, some(shown, 50)
        )


def label_by_folder(entries: Sequence[Entry], classes: Classes, *, trusted: bool = False) -> list[Entry]:
    """Labels each image with the folder of its that is a class, or `unknown` if its folder stands beside such.

    Args:
        trusted: whether the user has said that the images are labelled, so that less proof of it is needed.
    """
    found = _classes_of_folders(set(map(folders_of, entries)), classes, trusted)
    _name_others("folders", ["/".join(path) for path, label in found.items() if label == classes.other], classes)
    if passed := sorted("/".join(path) for path, label in found.items() if path and label is None):
        log.info("These folders are not taken for classes, so their images have no label: %s", some(passed, 50))
    return [dataclasses.replace(entry, label=found[folders_of(entry)]) for entry in entries]


def label_by_list(entries: Sequence[Entry], classes: Classes, *, trusted: bool = False) -> list[Entry]:
    """Turns written labels into classes, and into `unknown` where they name another class."""
    labels = {entry.label for entry in entries if entry.label and not classes.is_placeholder(entry.label)}
    named = {label for label in labels if name_key(label) != UNKNOWN}
    folders = folder_names_of_numbers([entry for entry in entries if entry.label in named])
    # Two lists may number their classes differently, so a list's own folders come before the source's numbers.
    found = {
        label: classes.match(label) or classes.match(label.removeprefix(NEW)) or classes.match(folders.get(label, ""))
        for label in named
    }
    if not any(found.values()):
        found = {label: classes.numbered(label) for label in named}
    others = [label for label, name in found.items() if name is None]
    if any(found.values()) or (trusted and named != labels):
        _name_others("labels", others, classes)
        found = {label: found.get(label) or classes.other for label in labels}
    elif others:
        log.warning("None of the labels is a class, so they are not scored: %s", some(sorted(others)))
    return [dataclasses.replace(entry, label=found.get(entry.label or "")) for entry in entries]
