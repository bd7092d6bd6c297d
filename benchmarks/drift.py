"""How often `monitor` raises an alarm on batches of 100: held-out images, other domains, blur and darkness.

python -m benchmarks.drift --data_dir=<folder with office31/, grocery/, ...>
"""

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from absl import flags
from PIL import Image, ImageFilter

from benchmarks import shifts
from da_keras.classifier.drift import Reference
from da_keras.commands import cli
from da_keras.data import collection, reading
from da_keras.data.entry import Entry
from da_keras.data.sampling import sample

# The domains of one set show the same classes.
SETS = (
    ("office31/amazon/images", "office31/dslr/images", "office31/webcam/images"),
    ("grocery/store", "grocery/catalogue"),
    ("blood_cells/bccd", "blood_cells/tecom", "blood_cells/cellavision"),
    ("aerial/uc_merced", "aerial/rsscn7"),
    ("digits/mnist", "digits/usps"),
    ("pacs/photo", "pacs/cartoon"),
)
FOLDERS = {folder.split("/")[1]: folder for folder in itertools.chain(*SETS)}
BATCH = 100
_MILD: dict[str, Callable[[Image.Image], Image.Image]] = {
    "soft": lambda image: image.filter(ImageFilter.GaussianBlur(2)),
    "dim": lambda image: image.point(lambda value: round(0.3 * value)),
}
SPOILED = ("blur", "dark", *_MILD)
COLUMNS = ("held out", "skewed", "few classes", "other domains", *SPOILED)
_DRAWS = 5


def spoil(entry: Entry, kind: str) -> Entry:
    if kind in _MILD:
        image = _MILD[kind](Image.fromarray(entry.pixels()).resize((256, 256), Image.Resampling.BILINEAR))
    else:
        image = shifts.shift(entry.pixels(), kind, entry.digest)
    return Entry.of_pixels(entry.name, np.asarray(image))


def _same_domain(labels: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    """Batches of rows: at random; with class shares from Dirichlet(0.3); and from a fifth of the classes alone."""
    order, classes = rng.permutation(len(labels)), np.unique(labels)
    yield "held out", order[:BATCH]
    weights = (rng.dirichlet(np.full(labels.max() + 1, 0.3)) + 1e-9)[labels]
    yield "skewed", rng.choice(len(labels), min(BATCH, len(labels) // 2), False, weights / weights.sum())
    few = rng.choice(classes, max(1, len(classes) // 5), False)
    yield "few classes", order[np.isin(labels[order], few)][:BATCH]


def measure(
    features: np.ndarray, labels: np.ndarray, others: Sequence[np.ndarray], spoiled: dict[str, np.ndarray], splits: int
) -> dict[str, list[bool]]:
    """The alarms by column. Half of the domain is the reference, and never has an image that was `spoiled`."""
    alarms = collections.defaultdict(list)
    for seed in range(splits):
        rng = np.random.default_rng(seed)
        free = np.setdiff1d(np.arange(len(features)), sample(len(features), BATCH) if spoiled else ())
        known = rng.permutation(free)[: len(features) // 2]
        held = np.setdiff1d(np.arange(len(features)), known)
        reference = Reference.of(features[known], np.ones((len(known), 1)), None, seed)
        batches = list(spoiled.items())
        for _ in range(_DRAWS):
            batches += [(name, features[held[rows]]) for name, rows in _same_domain(labels[held], rng)]
            batches += [("other domains", other[rng.permutation(len(other))[:BATCH]]) for other in others]
        for name, batch in batches:
            alarms[name].append(reference.compare(batch).drift)
    return alarms


def _line(name: str, alarms: dict[str, list[bool]]) -> str:
    cells = (f"{sum(alarms[column])}/{len(alarms[column])}" if alarms[column] else "" for column in COLUMNS)
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    values, config = flags.FLAGS, cli.config_from_flags()
    cli.require_paths(data_dir=config.data_dir)
    cli.start_tensorflow()
    from da_keras.commands.plan import Plan

    reader, entries, features = Plan.of(config).reader, {}, {}
    for name in values.domains:
        found, _ = reading.find(str(Path(config.data_dir, FOLDERS[name])), config.places)
        entries[name] = collection.check(found, name, config.places).unlabelled
        features[name] = reader.rows(entries[name], name)
    print(f"| Reference | {' | '.join(COLUMNS)} |\n| --- |{' ---: |' * len(COLUMNS)}")
    total: dict[str, list[bool]] = collections.defaultdict(list)
    for name in (name for name in values.domains if name != "catalogue"):  # It has one image of each class.
        group = next(group for group in SETS if FOLDERS[name] in group)
        others = [features[other] for other in values.domains if other != name and FOLDERS[other] in group]
        chosen = [entries[name][i] for i in sample(len(entries[name]), BATCH)]
        kinds = [kind for kind in SPOILED if f"{name}:{kind}" in values.spoil]
        spoiled = {kind: reader.rows([spoil(entry, kind) for entry in chosen], kind) for kind in kinds}
        labels = np.unique([entry.path.parent.name for entry in entries[name]], return_inverse=True)[1]
        alarms = measure(features[name], labels, others, spoiled, values.splits)
        print(_line(name, alarms), flush=True)
        for column, found_alarms in alarms.items():
            total[column] += found_alarms
    print(_line("All", total))


if __name__ == "__main__":
    flags.DEFINE_list("domains", list(FOLDERS), "Which domains to use.")
    flags.DEFINE_list("spoil", "store:soft,store:dark,rsscn7:dim,rsscn7:blur", f"domain:kind, with kinds {SPOILED}.")
    flags.DEFINE_integer("splits", 10, "Of each domain into a reference and held-out images, seeded from 0.", 1)
    cli.define_flags("data_dir", "cache_dir", "backbone")
    cli.run(main)
