"""Tells a fixed camera's images from a burst. Both are near copies, but only a burst is one scene.

Scenes are numbers, one for each row, as `scenes.group` gives them.
"""

from collections.abc import Sequence

import numpy as np

from da_keras.data import registration
from da_keras.data.entry import Entry
from da_keras.data.problem import NO_LABEL
from da_keras.data.sampling import sample

# With fewer scenes than this, little can be learnt, asked or measured from one image of each.
FEW_SCENES = 10
# The other scenes whose pictures are compared with a crowded one's.
_COMPARED = 5


def is_crowded(scenes: np.ndarray) -> np.ndarray:
    """Whether each row's scene has ten images or more, and a tenth of them all."""
    _, of_row, sizes = np.unique(scenes, return_inverse=True, return_counts=True)
    return sizes[of_row] >= max(FEW_SCENES, len(scenes) / FEW_SCENES)


def dissolved(scenes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The scenes, with each row where `rows` is true as a scene of its own."""
    if not rows.any():
        return scenes
    return np.unique(np.where(rows, scenes.max() + 1 + np.arange(len(scenes)), scenes), return_inverse=True)[1]


def split(scenes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Dissolves every group that holds two different labels. `NO_LABEL` is none."""
    labelled = labels != NO_LABEL
    groups, counts = np.unique(np.unique([scenes[labelled], labels[labelled]], axis=1)[0], return_counts=True)
    return dissolved(scenes, np.isin(scenes, groups[counts > 1]))


def split_views(scenes: np.ndarray, images: Sequence[Entry], seed: int = 0) -> np.ndarray:
    """Dissolves every crowded group whose view most other scenes show too: the camera stood still, and things moved.

    `images` are those of the first rows.
    """
    numbers, first = np.unique(scenes[: len(images)], return_index=True)
    crowded, found = is_crowded(scenes), np.zeros(len(scenes), bool)

    def thumbnail(row: int) -> np.ndarray:
        return registration.thumbnail(images[row].pixels(registration.SIDE))

    for row in first[crowded[first]] if len(numbers) > 1 else ():
        view, others = thumbnail(row), first[first != row]
        others = others[sample(len(others), _COMPARED, seed)]
        if np.mean([registration.is_same_view(view, thumbnail(other)) for other in others]) >= 0.5:
            found |= scenes == scenes[row]
    return dissolved(scenes, found)


def is_fixed(copies: np.ndarray, scenes: np.ndarray) -> bool:
    """Whether the images are a fixed camera's: a crowded group of near `copies` is many `scenes`, or nearly all."""
    crowded = is_crowded(copies)
    was_split = len(np.unique(scenes[crowded])) > len(np.unique(copies[crowded]))
    return bool(was_split or (crowded.any() and len(np.unique(scenes)) == 1))
