"""A classifier's classes, and the matching of other people's labels to them by name."""

import collections
import dataclasses
import functools
from collections.abc import Mapping, Sequence

from da_keras.data.entry import Entry
from da_keras.data.folders import folders_of, name_key
from da_keras.data.lists import folder_names_of_numbers


@dataclasses.dataclass(frozen=True)
class Classes:
    """Class names in the order of the outputs, and the numbers that the source's list file gave them, if any."""

    names: tuple[str, ...]
    numbers: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def index(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.names)}

    @functools.cached_property
    def by_key(self) -> dict[str, list[str]]:
        groups = collections.defaultdict(list)
        for name in self.names:
            groups[name_key(name)].append(name)
        return dict(groups)

    def match(self, label: str) -> str | None:
        """The class of that exact name, or else the only one that differs in case and separators alone."""
        if label in self.index:
            return label
        alike = self.by_key.get(name_key(label), [])
        return alike[0] if len(alike) == 1 else None

    def label_by_folder(self, entries: Sequence[Entry]) -> tuple[list[Entry], list[str]]:
        """Labels each image with the outermost of its folders that is a class. Also returns the other folders."""
        found = {f: next(filter(None, map(self.match, f)), None) for f in set(map(folders_of, entries))}
        unmatched = sorted("/".join(folders) for folders, label in found.items() if folders and label is None)
        return [dataclasses.replace(entry, label=found[folders_of(entry)]) for entry in entries], unmatched

    def label_by_list(self, entries: Sequence[Entry]) -> tuple[list[Entry], list[str]]:
        """Turns written labels into classes. Also returns the labels that match none."""
        folders = folder_names_of_numbers(entries)
        found = {}
        for label in {entry.label for entry in entries if entry.label is not None}:
            # Two lists may number their classes differently, so a list's own folders come before the source's numbers.
            found[label] = self.match(label) or self.match(folders.get(label, ""))
        if not any(found.values()):
            found = {label: self.numbers.get(label) for label in found}
        unmatched = sorted(label for label, name in found.items() if name is None)
        return [dataclasses.replace(entry, label=found.get(entry.label or "")) for entry in entries], unmatched
