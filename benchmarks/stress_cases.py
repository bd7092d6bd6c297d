"""Hard targets made from Office-31, Office-Caltech and PACS.

A case is written `source>target:kind`. `auto`'s settings were chosen by their scores on the development cases. No
setting was chosen by a confirmation case: one that prompts a change moves to the others.
"""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks import shifts
from da_keras import files
from da_keras.data import collection, reading
from da_keras.data.classes import Classes
from da_keras.data.collection import Collection
from da_keras.data.entry import Entry
from da_keras.runs.config import Config

CASES = {
    "development": (
        "amazon>webcam:full",
        "webcam>amazon:full",
        "amazon>webcam:classes2",
        "amazon>webcam:classes5",
        "amazon>webcam:classes10",
        "webcam>amazon:classes2",
        "webcam>amazon:classes5",
        "webcam>amazon:classes10",
        "dslr>webcam:classes20",
        "webcam>amazon:tail",
        "dslr>webcam:tail",
        "webcam>amazon:dominant",
        "amazon>webcam:dominant",
        "amazon>webcam:images30",
        "webcam>amazon:images100",
        "amazon>webcam:foreign",
        "amazon>amazon:half",
        "photo>cartoon:full",
        "amazon>webcam:edges",
        "amazon>webcam:blur",
        "amazon>webcam:dark",
        "amazon10>caltech:blur",
        "cartoon>photo:full",
        "webcam10>caltech:tail",
        "webcam10>caltech:images100",
        "amazon>webcam:classes20",
        "amazon>webcam:tail",
        "amazon>webcam:images100",
        "webcam>amazon:images60",
        "webcam>amazon:images150",
        "cartoon>photo:classes2",
        "cartoon>photo:classes3",
        "cartoon>photo:classes5",
        "cartoon>photo:tail",
        "cartoon>photo:dominant",
        "cartoon>photo:images50",
        "cartoon>photo:images100",
        "photo>cartoon:classes2",
        "photo>cartoon:classes5",
        "photo>cartoon:tail",
        "photo>cartoon:dominant",
        "photo>cartoon:images30",
        "photo>cartoon:images100",
        "photo>cartoon:edges",
        "photo>cartoon:blur",
        "photo>cartoon:dark",
        "cartoon>photo:blur",
        "webcam>amazon:unseen",
    ),
    "confirmation": (
        "amazon10>caltech:full",
        "webcam10>caltech:full",
        "caltech>webcam10:full",
        "amazon10>caltech:classes2",
        "amazon10>caltech:classes5",
        "amazon>caltech:full",
        "amazon10>caltech:tail",
        "webcam10>caltech:dominant",
        "webcam10>caltech:images30",
        "amazon10>caltech:images100",
        "amazon10>caltech:foreign",
        "caltech>caltech:half",
        "amazon10>caltech:edges",
        "webcam10>caltech:blur",
        "amazon10>caltech:dark",
        "caltech>amazon10:dominant",
        "cartoon>photo:dark",
        "cartoon>photo:edges",
        "caltech>amazon10:blur",
    ),
}
_FOLDERS = {
    **{name: f"office31/{name}" for name in ("amazon", "dslr", "webcam")},
    **{f"{name}10": f"office_caltech_10/{name}" for name in ("amazon", "webcam")},
    **{name: f"pacs/{name}" for name in ("photo", "cartoon")},
    "caltech": "office_caltech_10/caltech10",
}
# Office-Caltech's names for Office-31's classes.
_RENAMED = {"laptop": "laptop_computer"}
_SHIFTED_IMAGES = {"webcam": 400, "caltech": 200, "amazon10": 200, "photo": 200, "cartoon": 200}


def _subset(entries: Sequence[Entry], kind: str, rng: np.random.Generator) -> list[Entry]:
    shuffled = [entries[i] for i in rng.permutation(len(entries))]
    groups = [
        [e for e in shuffled if e.label == name] for name in rng.permutation(sorted({e.label or "" for e in entries}))
    ]
    if kind.startswith("classes"):
        return [entry for group in groups[: int(kind.removeprefix("classes"))] for entry in group]
    if kind.startswith("images"):
        return shuffled[: int(kind.removeprefix("images"))]
    if kind == "tail":  # The largest class has twenty times the images of the smallest.
        sizes = np.median([len(group) for group in groups]) * np.geomspace(1.2, 0.06, len(groups))
        return [entry for group, size in zip(groups, sizes, strict=True) for entry in group[: max(1, round(size))]]
    if kind == "dominant":  # One class has 60% of the images.
        return groups[0] + [e for e in shuffled if e.label != groups[0][0].label][: 2 * len(groups[0]) // 3]
    return shuffled


def _shifted(entries: Sequence[Entry], kind: str, config: Config) -> Sequence[Entry]:
    made = []
    for entry in entries:
        path = config.cache / "shifted" / kind / f"{entry.digest}.png"
        if not path.exists():
            with files.atomic(path, sync=False) as temporary:
                shifts.shift(entry.pixels(), kind, entry.digest).save(temporary, compress_level=1)
        made.append(Entry(entry.name, path, entry.label))
    return collection.check(made, "target", config).entries


@functools.cache
def _read(folder: Path, config: Config) -> tuple[Collection, Classes]:
    return reading.read_source(str(folder), config)


def build(case: str, data: Path, config: Config) -> tuple[Collection, Classes, Collection, Collection]:
    """The source and its classes, the target to adapt on, and the target to score on."""
    names, _, kind = case.partition(":")
    source_name, _, target_name = names.partition(">")
    source, classes = _read(data / _FOLDERS[source_name], Config(cache_dir=config.cache_dir))
    entries: Sequence[Entry] = _read(data / _FOLDERS[target_name], Config(cache_dir=config.cache_dir))[0].labelled
    if kind == "half":
        source, entries = Collection(entries[::2]), entries[1::2]
    elif kind in shifts.SHIFTS:
        entries = _shifted(entries[: _SHIFTED_IMAGES[target_name]], kind, config)
    entries = _subset(entries, kind, np.random.default_rng(config.seed))
    labels = [classes.match(e.label or "") or _RENAMED[e.label or ""] for e in entries]
    entries = [Entry(e.name, e.path, label, e.digest) for e, label in zip(entries, labels, strict=True)]
    if kind == "foreign":  # A third of the target shows animals, houses and people.
        entries += _read(data / _FOLDERS["photo"], Config(cache_dir=config.cache_dir))[0].unlabelled[
            : len(entries) // 2
        ]
    entries.sort(key=lambda entry: entry.digest)
    adapt_on, score_on = (entries[::2], entries[1::2]) if kind == "unseen" else (entries, entries)
    return source, classes, Collection(adapt_on), Collection([entry for entry in score_on if entry.label])
