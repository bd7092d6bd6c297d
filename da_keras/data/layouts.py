"""Finds the level of a source folder at which the classes are."""

import collections
import dataclasses
import itertools
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NoReturn

from da_keras.data.entry import Entry
from da_keras.data.folder_names import is_held_out, is_incidental, is_plain_split, split_of
from da_keras.data.folders import folders_of, has_image_suffix, is_hidden
from da_keras.data.names import name_key, words
from da_keras.errors import UserError
from da_keras.progress import log, some

_ANNOTATIONS = {"labels", "masks", "annotations", "segmentationclass", "segmentationobject"}
_IF_CLASSES = "If they are the classes, add --top_folders_are_classes."

_Folders = tuple[str, ...]
# Each top folder, with the folders below it that hold images.
_Tree = dict[str, set[_Folders]]


def _wrapper_depth(folders: Collection[_Folders]) -> int:
    """How many leading levels, such as `images/`, hold a single folder with folders inside."""
    depth = 0
    while len({f[depth] for f in folders if len(f) > depth}) == 1 and any(len(f) > depth + 1 for f in folders):
        depth += 1
    return depth


def _children(folders: Collection[_Folders]) -> set[str]:
    depth = _wrapper_depth(folders)
    return {name_key(f[depth]) for f in folders if len(f) > depth}


def _meaningful(folders: _Folders) -> _Folders:
    return tuple(name for i, name in enumerate(folders) if not is_incidental(folders[: i + 1]))


def _sharing(children: dict[str, set[str]]) -> set[str]:
    """The folders that share most of their sub-folders' names with another, if half of them do."""
    alike: set[str] = set()
    for a, b in itertools.combinations([top for top in children if len(children[top]) > 1], 2):
        if 2 * len(children[a] & children[b]) > min(len(children[a]), len(children[b])):
            alike |= {a, b}
    return alike if 2 * len(alike) >= len(children) else set()


def _refuse_without_classes(root: Path, folder: Path, tops: Sequence[str]) -> NoReturn:
    """For splits, or images and masks, where the labels are kept in some other way than by folder."""
    places = [place for place in dict.fromkeys((root, folder, *(folder / top for top in tops))) if place.is_dir()]
    beside = [path for place in places for path in sorted(place.iterdir()) if not is_hidden(path.name)]
    tables = [
        path
        for path in beside
        if path.suffix.lower() in (".csv", ".tsv")
        and not any(map(is_held_out, path.relative_to(root).parts))
        and "submission" not in words(path.stem)
    ]
    if tables:
        advice = f"If {min(tables, key=lambda path: not split_of(path.stem))} lists the labels, pass it as --source."
    elif any(name_key(path.name) in _ANNOTATIONS or path.suffix == ".yaml" for path in beside):
        advice = "It looks made for detection or segmentation. A classifier needs a folder per class, or a list."
    else:
        advice = "It needs a folder per class, or a list of paths and labels."
    raise UserError(f"{folder} has no class folders: {some(tops)} name parts of a data set. {advice} {_IF_CLASSES}")


def _training_split(root: Path, folder: Path, tree: _Tree) -> str | None:
    """The folder to train on, if the top folders are splits. A class may be called `train` too, beside `bus`."""
    splits = {top: split for top in tree if (split := split_of(top))}
    held_out = {rest for training, rest in splits.values() if not training}
    paired = [top for top, (training, rest) in splits.items() if training and (rest in held_out or () in held_out)]
    training = [top for top in paired if splits[top][1] in held_out] or paired
    nested = [top for top in training if len(_children(tree[top])) > 1]
    others = [top for top in tree if top not in splits]
    if len(nested) == 1 and len(others) < len(_children(tree[nested[0]])):
        return nested[0]
    only_splits = all(map(is_plain_split, tree)) or (bool(training) and len(others) < 2)
    masked = len(tree) - sum(name_key(top) in _ANNOTATIONS for top in tree) == 1 and any(
        "images" in name_key(top) for top in tree
    )
    if len(tree) > 1 and (
        masked or (only_splits and not any(_children(below) - {"images"} for below in tree.values()))
    ):
        _refuse_without_classes(root, folder, sorted(tree))
    if only_splits and len(tree) > 1 and not nested and training:
        return training[0]  # It has one class folder.
    deep = [top for top in tree if len(_children(tree[top])) > 1]
    if len(deep) == 1 and is_plain_split(top := deep[0]) and 1 < len(tree) <= len(_children(tree[top])):
        advice = "" if is_held_out(top) else f" To train on those, pass --source={folder / top}."
        raise UserError(
            f"Of the folders in {folder} ({some(sorted(tree))}), only {top} has class folders.{advice} {_IF_CLASSES}"
        )
    return None


def _refuse_domains(folder: Path, tree: _Tree) -> None:
    """Sub-folders that all classes share are no sign of domains if they are named for cameras, dates or splits."""
    alike = _sharing({top: _children(below) for top, below in tree.items()})
    if alike and _sharing({top: _children(set(map(_meaningful, below))) for top, below in tree.items()}):
        raise UserError(
            f"The folders in {folder} ({some(sorted(alike))}) share their sub-folders' names, so they look like "
            f"domains. If they are, pass each one to train on as --source. {_IF_CLASSES}"
        )


def _class_level(root: Path, folders: set[_Folders], top_folders_are_classes: bool) -> tuple[_Folders, _Folders]:
    """The way to the split that is trained on, if any, and on to the folder that holds the class folders."""
    split: _Folders = ()
    while True:
        inside = {f[len(split) :] for f in folders if f[: len(split)] == split}
        depth = _wrapper_depth(inside)
        above, tree = split + max(inside, key=len)[:depth], collections.defaultdict(set)
        for top, *rest in (f[depth:] for f in inside if len(f) > depth):
            tree[top].add(tuple(rest))
        if top_folders_are_classes:
            return split, above
        if (training := _training_split(root, root.joinpath(*above), tree)) is None:
            _refuse_domains(root.joinpath(*above), tree)
            return split, above
        split = (*above, training)


def _name_unused(folder: Path, used: Collection[str | None]) -> None:
    names = sorted(name for name in os.listdir(folder) if name not in used and os.path.isdir(folder / name))
    if empty := [name for name in names if not is_hidden(name)]:
        log.warning("These source folders hold no images and are not classes: %s", some(empty))
    hidden = [name for name in names if name.startswith(".") and os.access(folder / name, os.R_OK)]
    if hidden := [name for name in hidden if any(map(has_image_suffix, os.listdir(folder / name)))]:
        log.warning("These source folders are hidden and are not classes: %s. Rename any that is one.", some(hidden))


def label_by_class_folder(root: Path, entries: Sequence[Entry], top_folders_are_classes: bool) -> list[Entry]:
    """Labels each image with its class folder. Images beside those get no label, and other splits are left out."""
    split, above = _class_level(root, set(map(folders_of, entries)), top_folders_are_classes)
    labelled = [
        dataclasses.replace(entry, label=next(iter(folders_of(entry)[len(above) :]), None))
        for entry in entries
        if folders_of(entry)[: len(split)] == split
    ]
    if split:
        log.info(
            "The source is %s, without the %d images beside it.", root.joinpath(*split), len(entries) - len(labelled)
        )
    _name_unused(root.joinpath(*above), {entry.label for entry in labelled})
    return labelled
