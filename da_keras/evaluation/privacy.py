"""Keeps the folders of the user's machine out of pages that get shared."""

import itertools
import os
import re
from collections.abc import Callable, Iterable
from pathlib import PurePath

from da_keras.data.entry import Entry


def last_part(spec: str) -> str:
    """Of a path. `tfds:<name>` and `hf:<repository>` stay whole."""
    return spec if re.match("(tfds|hf):", spec) else PurePath(os.path.abspath(spec)).name


def shortener(*domains: Iterable[Entry]) -> Callable[[str], str]:
    """Cuts, from any text, the start of the absolute names that a list file gave these images.

    What stays is the path below the folder that a domain's images share, and at most one folder of it.
    """
    kept = {}
    for entries in domains:
        folders = {str(entry.path.parent) for entry in entries if entry.name.endswith(str(entry.path))}
        folders = set(filter(os.path.isabs, folders))
        levels = zip(*(PurePath(folder).parts for folder in folders), strict=False)
        shared = list(itertools.takewhile(lambda names: len(set(names)) == 1, levels))
        for folder in folders:
            is_below = len(PurePath(folder).parts) > len(shared)
            kept[os.path.join(folder, "")] = os.path.join(PurePath(folder).name, "") if is_below else ""
    longest_first = sorted(kept, key=len, reverse=True)

    def shorten(text: str) -> str:
        for folder in longest_first:
            text = text.replace(folder, kept[folder])
        return text

    return shorten
