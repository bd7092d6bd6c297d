"""Pictures of nothing, which show where a trunk puts a dead or covered camera."""

import functools

import numpy as np

from da_keras.data.entry import Entry

_SIDE = 224


@functools.cache
def blanks() -> list[Entry]:
    rng = np.random.default_rng(0)
    pictures = [np.full((_SIDE, _SIDE, 3), level) for level in (0, 128, 255)]
    pictures.append(rng.integers(0, 256, (_SIDE, _SIDE, 3)))
    return [Entry.of_pixels(f"blank {i}", picture.astype(np.uint8)) for i, picture in enumerate(pictures)]
