"""Hard sources and targets made from Office-31, PACS, the field sets and Office-Caltech.

A case is written `source>target:kind`. `a+b` is two sources, and `names` is the class names alone. `auto`'s settings
were chosen with the development cases' pairs in view. None was chosen by a held-out case: one that prompts a change
moves to the others. The last part needs the features of images that no other benchmark reads.
"""

import dataclasses
import functools
import itertools
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks import shifts
from da_keras import files
from da_keras.commands.intake import Intake
from da_keras.data import collection, reading
from da_keras.data.classes import Classes
from da_keras.data.collection import Collection
from da_keras.data.entry import Entry
from da_keras.data.places import Places
from da_keras.data.unknown import UNKNOWN

_KINDS = {
    "development": {
        "amazon>webcam": "full classes2 classes10 tail dominant images30 images100 foreign",
        "webcam>amazon": "full classes2 classes10 tail dominant images150 shots1",
        "dslr>webcam": "classes20 tail",
        "photo>cartoon": "full dog_horse classes2 classes5 tail dominant images30 shots1",
        "catalogue>store": "full classes2 classes30 tail dominant images100",
        "uc_merced>rsscn7": "full classes1 classes2 tail dominant images15 images100 shots1 pair",
        "mnist>usps": "full classes1 classes5 tail dominant images30 shots1 pair",
        "bccd>tecom": "full",
        "tecom>cellavision": "full tail pair",
        "cellavision>bccd": "full",
        "cellavision>tecom": "full classes1 tail images50",
        "cartoon>photo": "shots1",
        "rsscn7>uc_merced": "shots1 pair",
        "usps>mnist": "shots3",
        "dslr>amazon": "shots3",
        "rsscn7>rsscn7": "half",
        "bccd+cellavision>tecom": "full",
        "amazon+dslr>webcam": "full",
    },
    "held_out": {
        "amazon>dslr": "classes5 classes20 tail dominant images60",
        "dslr>amazon": "classes5 classes20 tail dominant images100",
        "webcam>dslr": "classes10 tail",
        "cartoon>photo": "full classes1 classes3 tail dominant images50 pair",
        "rsscn7>uc_merced": "classes1 classes3 tail dominant images30",
        "usps>mnist": "classes1 classes2 classes5 tail dominant images50 pair",
        "bccd>tecom": "tail dominant images50",
        "cellavision>bccd": "tail dominant images50",
        "amazon>amazon": "half",
    },
    "names": {
        "names>rsscn7": "full classes2 tail dominant",
        "names>usps": "full classes2 tail",
        "names>store": "full classes30",
        "names>bccd": "full",
        "names>webcam": "full classes10",
    },
    "new_images": {
        "amazon10>caltech": "full classes2 classes5 tail images100 foreign edges blur dark",
        "webcam10>caltech": "full dominant images30 blur",
        "caltech>amazon10": "dominant blur",
        "amazon>webcam": "edges blur dark",
        "photo>cartoon": "edges blur dark",
        "cartoon>photo": "edges blur dark",
    },
}
CASES = {part: [f"{pair}:{kind}" for pair in pairs for kind in pairs[pair].split()] for part, pairs in _KINDS.items()}
_SETS = {
    "office31": "amazon dslr webcam",
    "pacs": "photo cartoon",
    "grocery": "catalogue store",
    "blood_cells": "bccd tecom cellavision",
    "aerial": "uc_merced rsscn7",
    "digits": "mnist usps",
}
_FOLDERS = {
    **{name: f"{folder}/{name}" for folder, names in _SETS.items() for name in names.split()},
    **{f"{name}10": f"office_caltech_10/{name}" for name in ("amazon", "webcam")},
    "caltech": "office_caltech_10/caltech10",
}
_SHIFTED_IMAGES = 200


@functools.cache
def _read(name: str, data: Path, places: Places) -> Sequence[Entry]:
    return reading.read_source(str(data / _FOLDERS[name]), places)[0].labelled


def _first(entries: Sequence[Entry], labels: Sequence[str], count: int | None = None) -> list[list[Entry]]:
    return [[entry for entry in entries if entry.label == label][:count] for label in labels]


def _shifted(entries: Sequence[Entry], kind: str, places: Places) -> Sequence[Entry]:
    made = []
    for entry in entries:
        path = places.cache / "shifted" / kind / f"{entry.digest}.png"
        if not path.exists():
            with files.atomic(path, sync=False) as temporary:
                shifts.shift(entry.pixels(), kind, entry.digest).save(temporary, compress_level=1)
        made.append(Entry(entry.name, path, entry.label))
    return collection.check(made, "target", places).entries


def _subsets(
    source: Sequence[Entry], target: Sequence[Entry], kind: str, rng: np.random.Generator
) -> tuple[Sequence[Entry], Sequence[Entry]]:
    def joined(groups: Sequence[Sequence[Entry]]) -> list[Entry]:
        return list(itertools.chain(*groups))

    labels = list(rng.permutation(sorted({entry.label or "" for entry in target})))
    some, shuffled = ([entries[i] for i in rng.permutation(len(entries))] for entries in (source, target))
    groups, word = _first(shuffled, labels), kind.rstrip("0123456789")
    count = int(kind.removeprefix(word) or 0)
    if word == "classes":
        return source, joined(groups[:count])
    if word == "images":
        return source, shuffled[:count]
    if word == "shots":
        return joined(_first(some, labels, count)), target
    if word == "tail":  # The largest class has twenty times the images of the smallest.
        sizes = np.median([len(group) for group in groups]) * np.geomspace(1.2, 0.06, len(groups))
        return source, joined([group[: max(1, round(size))] for group, size in zip(groups, sizes, strict=True)])
    if word == "dominant":  # One class has 60% of the images.
        return source, groups[0] + [e for e in shuffled if e.label != labels[0]][: 2 * len(groups[0]) // 3]
    if word == "half":
        return source[::2], target[1::2]
    if word == "dog_horse":
        labels = ["dog", "horse"]
        some, shuffled = (sorted(entries, key=lambda entry: entry.name) for entries in (source, target))
    if word in ("pair", "dog_horse"):
        return joined(_first(some, labels[:2], 30)), joined(_first(shuffled, labels[:2], 40))
    return source, target


def build(case: str, data: Path, places: Places, seed: int) -> Intake:
    pair, _, kind = case.partition(":")
    source_names, _, target_name = pair.partition(">")
    sources = {name: _read(name, data, places) for name in source_names.split("+") if name != "names"}
    whole = target = _read(target_name, data, places)
    if kind in shifts.SHIFTS:
        target = _shifted(target[:_SHIFTED_IMAGES], kind, places)
    rng = np.random.default_rng([seed, zlib.crc32(case.encode())])
    source, target = _subsets(sources.get(source_names, ()), target, kind, rng)
    if source:
        sources[source_names] = source
    classes = Classes(tuple(sorted({e.label or "" for entries in sources.values() or [whole] for e in entries})))
    if kind == "foreign":  # A third of the target shows animals, houses and people.
        foreign = _read("photo", data, places)[: len(target) // 2]
        target = [*target, *(dataclasses.replace(entry, label=UNKNOWN) for entry in foreign)]

    def collected(entries: Sequence[Entry]) -> Collection:
        return Collection(sorted(entries, key=lambda entry: entry.digest))

    return Intake({name: collected(each) for name, each in sources.items()}, {target_name: collected(target)}, classes)
