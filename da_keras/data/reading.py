"""Turns `--source`, `--target` and `--images` into lists of images with their labels."""

import dataclasses
import os
import unicodedata
from pathlib import Path

from da_keras.data import folders, lists
from da_keras.data.classes import Classes
from da_keras.data.collection import Collection, check
from da_keras.data.decode import has_image_header
from da_keras.data.entry import Entry
from da_keras.data.places import TFDS_PREFIX, Places
from da_keras.errors import UserError
from da_keras.progress import log, some


def find(spec: str, places: Places) -> tuple[list[Entry], bool]:
    """The images that `spec` names, unchecked, and whether they come from a folder and so have no labels yet."""
    path = Path(os.path.abspath(os.path.expanduser(spec)))
    if spec.startswith(TFDS_PREFIX):
        from da_keras.data import tfds

        entries = tfds.read(spec, places)
    elif path.is_dir():
        entries = folders.find_images(path)
    elif not path.exists():
        raise UserError(f"{spec} does not exist.")
    elif path.suffix[1:].lower() in folders.IMAGE_SUFFIXES or has_image_header(path):
        entries = [Entry(path.name, path)]
    else:
        entries = lists.read_list(path)
    if not entries:
        raise UserError(f"{spec} holds no images.")
    return entries, path.is_dir()


def read_source(spec: str, places: Places, top_folders_are_classes: bool = False) -> tuple[Collection, Classes]:
    entries, is_folder = find(spec, places)
    numbers = {} if is_folder else lists.folder_names_of_numbers(entries)
    if is_folder:
        entries = folders.label_by_top_folder(Path(spec), entries, top_folders_are_classes)
        if empty := folders.empty_class_folders(Path(spec), entries):
            log.warning("These source folders hold no images and are not classes: %s", some(empty))
    # macOS spells accents in another way than the rest, which must not make another class.
    names = {e.label: unicodedata.normalize("NFC", numbers.get(e.label, e.label)) for e in entries if e.label}
    entries = [dataclasses.replace(entry, label=names.get(entry.label or "")) for entry in entries]
    classes = Classes(tuple(sorted(set(names.values()))), {number: names[number] for number in numbers})
    if not classes.names:
        raise UserError(f"The source {spec} has no labels. It needs a folder per class, or a list with a label column.")
    if len(classes.names) == 1:
        raise UserError(f"The source {spec} has one class only ({classes.names[0]}). A classifier needs two or more.")
    if broken := [name for name in classes.names if name.encode(errors="replace").decode() != name]:
        raise UserError(f"The name of the class folder {broken[0]!r} is not UTF-8. Rename it.")
    for alike in classes.by_key.values():
        # Single letters are the usual case of classes that really differ in case alone.
        if len(alike) > 1 and max(map(len, alike)) > 1:
            raise UserError(
                f"The source's classes {' and '.join(map(repr, alike))} differ only in case or separators. "
                "Give them one spelling if they are one class, or distinct names if not."
            )
    return check(entries, "source", places, need_labels=True), classes


def find_labelled(spec: str, classes: Classes, places: Places) -> list[Entry]:
    """The images that `spec` names, each with its class where a folder or the list gives one."""
    entries, is_folder = find(spec, places)
    entries, unmatched = classes.label_by_folder(entries) if is_folder else classes.label_by_list(entries)
    if unmatched:
        kind = "folders" if is_folder else "labels"
        log.warning("These %s match no class, so their images are not scored: %s", kind, some(unmatched, 50))
    return entries


def read_target(spec: str, classes: Classes, places: Places) -> Collection:
    return check(find_labelled(spec, classes, places), "target", places)
