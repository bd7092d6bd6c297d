"""What was found in the two domains, for the screen and the report."""

import collections

from da_keras.data.classes import Classes
from da_keras.data.collection import Collection
from da_keras.progress import some

_VERY_SMALL = 5


def summarise(source: Collection, target: Collection, classes: Classes) -> list[str]:
    counts = collections.Counter(entry.label for entry in source.entries)
    labelled = sum(entry.label is not None for entry in target.entries)
    others = sum(entry.label == classes.other for entry in target.entries)
    lines = [
        f"Source: {len(source.entries)} images in {len(counts)} class{'es' * (len(counts) > 1)}: "
        + ", ".join(f"{name} {counts[name]}" for name in classes.names if counts[name])
        if source.entries
        else f"Classes: {', '.join(classes.names)}",
        f"Target: {len(target.entries)} images, "
        + (f"{labelled} with labels, which serve the final score only." if labelled else "without labels.")
        + (f" {others} of them are of none of the classes." if others else ""),
    ]
    if small := [f"{name} ({counts[name]})" for name in classes.names if 0 < counts[name] < _VERY_SMALL]:
        lines.append(f"Very small source classes: {some(small, 30)}")
    for role, domain in (("source", source), ("target", target)):
        groups = collections.defaultdict(list)
        for entry in domain.entries:
            groups[entry.digest].append(entry)
        if copies := len(domain.entries) - len(groups):
            lines.append(f"Duplicates within the {role}: {copies}. Training counts each image once.")
        conflicts = [group for group in groups.values() if len({entry.label for entry in group} - {None}) > 1]
        if conflicts:
            names = [" = ".join(entry.name for entry in group) for group in conflicts]
            lines.append(f"Identical {role} files with different labels: {some(names)}")
    in_source = {entry.digest for entry in source.entries}
    if shared := sum(entry.digest in in_source for entry in target.entries):
        whole = "The whole target is in the source, so there is no shift."
        effect = whole if shared == len(target.entries) else "They are left out of the target's score."
        lines.append(f"Duplicates across the domains: {shared}. {effect}")
    return lines
