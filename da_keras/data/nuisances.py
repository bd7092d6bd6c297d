"""Copies of images as another camera might take them. What such a change does to the features holds no class."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageFilter

from da_keras.data.entry import Entry

COUNT = 64
_SIDE = 256


def _exposure(image: Image.Image, rng: np.random.Generator) -> np.ndarray:
    gamma, contrast = np.exp(rng.normal(0, (0.4, 0.3)))
    return 255 * (((np.asarray(image) / 255) ** gamma - 0.5) * contrast + rng.normal(0.5, 0.1))


def _colour(image: Image.Image, rng: np.random.Generator) -> np.ndarray:
    pixels = np.asarray(image)
    grey = pixels.mean(axis=2, keepdims=True)
    return (grey + rng.uniform(0, 1.3) * (pixels - grey)) * np.exp(rng.normal(0, 0.15, 3))


def _focus(image: Image.Image, rng: np.random.Generator) -> np.ndarray:
    soft = image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.01) * max(image.size)))
    return np.asarray(soft) + rng.normal(0, rng.uniform(0, 10), (image.height, image.width, 1))


def _framing(image: Image.Image, rng: np.random.Generator) -> np.ndarray:
    """Nearer or further, moved, and turned a little. A mirror is left out, since it can change the class."""
    size, margins = np.array(image.size), np.array([[image.height // 2], [image.width // 2], [0]])
    padded = Image.fromarray(np.pad(np.asarray(image), margins, "edge"))
    middle, half = np.array(padded.size) / 2 + rng.uniform(-0.07, 0.07, 2) * size, rng.uniform(0.36, 0.67) * size
    box = (*(middle - half).clip(0), *np.minimum(middle + half, padded.size))
    return np.asarray(padded.rotate(rng.uniform(-20, 20), Image.Resampling.BILINEAR).resize(image.size, box=box))


_CHANGES = (_exposure, _colour, _focus, _framing)


def changed(images: Sequence[Entry], seed: int) -> tuple[list[int], list[Entry]]:
    """`COUNT` rows of the images, and a copy of each with one kind of change.

    They go by content, so that the same copies are made, and found in the cache, after other images have changed.
    """
    order = sorted(range(len(images)), key=lambda row: images[row].digest)
    rows, copies = [order[i % len(order)] for i in range(COUNT)], []
    for i, row in enumerate(rows):
        (image := Image.fromarray(images[row].pixels(_SIDE))).thumbnail((_SIDE, _SIDE))
        pixels = _CHANGES[i % len(_CHANGES)](image, np.random.default_rng([seed, i]))
        copies.append(Entry.of_pixels(f"a changed copy of {images[row].name}", pixels.clip(0, 255).astype(np.uint8)))
    return rows, copies
