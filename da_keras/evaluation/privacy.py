"""Keeps the folders of the user's machine out of pages that get shared."""

import itertools
import os
import re
from collections.abc import Callable, Iterable
from pathlib import PurePath

from da_keras.data.entry import Entry

# A name may start with its camera's.
_ABSOLUTE_FOLDER = re.compile(r"(?:^|(?<=/))(?:/|~/|file:|[A-Za-z]:[\\/]|\\\\).+[\\/]")


def last_part(spec: str) -> str:
    """Of a path. `tfds:<name>` and `hf:<repository>` stay whole."""
    return spec if re.match("(tfds|hf):", spec) else PurePath(os.path.abspath(spec)).name


def shortener(*domains: Iterable[Entry]) -> Callable[[str], str]:
    """Cuts, from any text, the start of the absolute names that a list file gave these images.

    What stays is the path below the folder that a domain's images share, and at most one folder of it.
    """
    kept: dict[str, str] = {}
    for entries in domains:
        matches = filter(None, (_ABSOLUTE_FOLDER.search(entry.name) for entry in entries))
        folders = {found[0]: re.split(r"[\\/]+", found[0])[:-1] for found in matches}
        shared = list(itertools.takewhile(lambda names: len(set(names)) == 1, zip(*folders.values(), strict=False)))
        kept |= {folder: f"{parts[-1]}/" if len(parts) > len(shared) else "" for folder, parts in folders.items()}
    longest_first = sorted(kept, key=len, reverse=True)

    def shorten(text: str) -> str:
        for folder in longest_first:
            text = text.replace(folder, kept[folder])
        return text

    return shorten
