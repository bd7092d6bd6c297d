"""Turns `--source`, `--target` and `--images` into checked lists of images."""

import dataclasses
import functools
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from da_keras import files
from da_keras.config import TFDS_PREFIX, Config
from da_keras.data import folders, lists
from da_keras.data.cache import Cache
from da_keras.data.classes import Classes
from da_keras.data.decode import UnreadableImage, decode, has_image_header
from da_keras.data.entry import Entry
from da_keras.errors import UserError
from da_keras.progress import bar, log, some, threaded

MAX_SKIPPED_SHARE = 0.05


@dataclasses.dataclass(frozen=True)
class Domain:
    """The readable images of a domain in the order of their digests, and the others with their reasons."""

    entries: Sequence[Entry]
    skipped: Sequence[tuple[Entry, str]] = ()

    @functools.cached_property
    def unlabelled(self) -> list[Entry]:
        """Each distinct image once, without its label. This is all that training sees of a target."""
        return list({entry.digest: dataclasses.replace(entry, label=None) for entry in self.entries}.values())

    @functools.cached_property
    def labelled(self) -> list[Entry]:
        """Each distinct pair of image and label once."""
        return list({(entry.digest, entry.label): entry for entry in self.entries}.values())

    def hashes(self) -> dict[str, str]:
        return {
            "images": files.fingerprint([entry.digest for entry in self.entries]),
            "labels": files.fingerprint([entry.label for entry in self.entries]),
            "names": files.fingerprint([entry.name for entry in self.entries]),
        }

    def check_losses(self, role: str, *, keep_classes: bool) -> None:
        """Stops if skipping empties a class or drops too much."""
        if not self.skipped:
            return
        entry, reason = self.skipped[0]
        lost = sorted({e.label for e, _ in self.skipped if e.label} - {e.label for e in self.entries})
        if keep_classes and lost:
            entry, reason = next(pair for pair in self.skipped if pair[0].label == lost[0])
            raise UserError(f"No image of the {role}'s class {some(lost)} can be read. {entry.path}: {reason}.")
        total = len(self.entries) + len(self.skipped)
        if len(self.skipped) > MAX_SKIPPED_SHARE * total:
            raise UserError(
                f"{len(self.skipped)} of the {role}'s {total} images cannot be used, which is more than "
                f"{MAX_SKIPPED_SHARE:.0%}. The first is {entry.path}: {reason}."
            )


def find(spec: str, config: Config) -> tuple[list[Entry], bool]:
    """The images that `spec` names, unchecked, and whether they come from a folder and so have no labels yet."""
    path = Path(os.path.abspath(os.path.expanduser(spec)))
    if spec.startswith(TFDS_PREFIX):
        from da_keras.data import tfds

        entries = tfds.read(spec, config)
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


def check(entries: Sequence[Entry], role: str, config: Config, *, need_labels: bool = False) -> Domain:
    """Hashes every file, and decodes those that the cache does not know to be readable."""
    readable = Cache(config.cache, "readable")

    def examine(entry: Entry) -> tuple[Entry, str]:
        if need_labels and entry.label is None:
            return entry, "it has no class"
        try:
            digest = files.sha256(entry.path)
            known = readable.get(digest) is not None
            if not known:
                decode(entry.path, side=1)
        except (OSError, UnreadableImage) as error:
            return entry, getattr(error, "strerror", None) or str(error)
        if not known:
            readable.put(digest, b"")
        return dataclasses.replace(entry, digest=digest), ""

    results = list(bar(threaded(examine, entries), f"Checking the {role}", len(entries)))
    skipped = [(entry, reason) for entry, reason in results if reason]
    for entry, reason in skipped:
        log.warning("Skipped %s: %s", entry.path, reason)
    good = (entry for entry, reason in results if not reason)
    return Domain(sorted(good, key=lambda entry: (entry.digest, entry.label or "", entry.name)), skipped)


def read_source(spec: str, config: Config) -> tuple[Domain, Classes]:
    entries, is_folder = find(spec, config)
    numbers = {} if is_folder else lists.folder_names_of_numbers(entries)
    if is_folder:
        entries = folders.label_by_top_folder(Path(spec), entries, config.top_folders_are_classes)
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
    return check(entries, "source", config, need_labels=True), classes


def find_labelled(spec: str, classes: Classes, config: Config) -> list[Entry]:
    """The images that `spec` names, each with its class where a folder or the list gives one."""
    entries, is_folder = find(spec, config)
    entries, unmatched = classes.label_by_folder(entries) if is_folder else classes.label_by_list(entries)
    if unmatched:
        kind = "folders" if is_folder else "labels"
        log.warning("These %s match no class, so their images are not scored: %s", kind, some(unmatched, 50))
    return entries


def read_target(spec: str, classes: Classes, config: Config) -> Domain:
    return check(find_labelled(spec, classes, config), "target", config)
