"""Pictures of nothing, which show where a trunk puts a dead or covered camera."""

import functools

import numpy as np

from da_keras.data.entry import Entry

# Each has a colour, the deviation of its noise, the noise's channels and a side. Resizing makes small noise blotchy.
_PICTURES = (
    (0, 0, 1, 8),
    (128, 0, 1, 8),
    (255, 0, 1, 8),
    ((200, 60, 30), 0, 1, 8),
    ((30, 160, 140), 0, 1, 8),
    (15, 6, 3, 224),
    (128, 10, 3, 224),
    (128, 80, 3, 224),
    (128, 80, 3, 32),
    (128, 30, 1, 224),
    (128, 120, 1, 224),
    (128, 80, 1, 40),
)


@functools.cache
def blanks() -> list[Entry]:
    rng = np.random.default_rng(0)
    pictures = (
        np.broadcast_to(colour, 3) + rng.normal(0, noise, (side, side, channels))
        for colour, noise, channels, side in _PICTURES
    )
    return [Entry.of_pixels(f"blank {i}", picture.clip(0, 255).astype(np.uint8)) for i, picture in enumerate(pictures)]
