"""Reads a run's sources and targets, and parts what may teach from what may only score."""

import dataclasses
import os
from collections.abc import Sequence

from da_keras.data import reading, summary
from da_keras.data.classes import Classes
from da_keras.data.collection import Collection
from da_keras.data.places import TFDS_PREFIX
from da_keras.data.problem import Domain, Problem
from da_keras.runs.config import Config


def short_names(specs: Sequence[str]) -> list[str]:
    """The shortest ends of the paths that tell them apart."""
    parts = [(spec if spec.startswith(TFDS_PREFIX) else os.path.abspath(spec)).split(os.sep) for spec in specs]
    for count in range(1, max(map(len, parts), default=0) + 1):
        if len(set(names := ["/".join(path[-count:]) for path in parts])) == len(parts):
            return names
    return list(specs)


def _joined(collections: dict[str, Collection]) -> Collection:
    parts = collections.values()
    return Collection([e for part in parts for e in part.entries], [e for part in parts for e in part.skipped])


def _under(name: str, found: Collection) -> Collection:
    entries = [dataclasses.replace(entry, name=f"{name}/{entry.name}") for entry in found.entries]
    return dataclasses.replace(found, entries=entries)


@dataclasses.dataclass(frozen=True)
class Intake:
    """The checked files of each source and target by its name, with all the labels that came with them."""

    sources: dict[str, Collection]
    targets: dict[str, Collection]
    classes: Classes

    @classmethod
    def read(cls, config: Config) -> "Intake":
        read = [reading.read_source(spec, config.places, config.top_folders_are_classes) for spec in config.source]
        ((source, classes),) = read
        sources = dict(zip(short_names(config.source), [source], strict=True))
        found = [reading.read_target(spec, classes, config.places) for spec in config.target]
        targets = dict(zip(short_names(config.target), found, strict=True))
        if len(targets) > 1:
            targets = {name: _under(name, target) for name, target in targets.items()}
        return cls(sources, targets, classes)

    def skipped(self) -> list[tuple[str, str]]:
        both = (*_joined(self.sources).skipped, *_joined(self.targets).skipped)
        return list(dict.fromkeys((str(entry.path), reason) for entry, reason in both))

    def check_losses(self) -> None:
        for source in self.sources.values():
            source.check_losses("source", keep_classes=True)
        for target in self.targets.values():
            target.check_losses("target", keep_classes=False)

    def findings(self) -> list[str]:
        return summary.summarise(_joined(self.sources), _joined(self.targets), self.classes)

    def hashes(self) -> dict[str, dict[str, str]]:
        return {"source": _joined(self.sources).hashes(), "target": _joined(self.targets).hashes()}

    def problem(self) -> Problem:
        sources = [Domain.labelled(name, found.labelled, self.classes) for name, found in self.sources.items()]
        targets, met = [], set[str]()
        for name, found in self.targets.items():  # An image that two cameras hold counts for the first.
            targets.append(Domain.unlabelled(name, [entry for entry in found.unlabelled if entry.digest not in met]))
            met.update(entry.digest for entry in found.entries)
        return Problem(sources, targets, self.classes)
