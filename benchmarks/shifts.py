"""Large domain shifts made from ordinary photos."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFilter, ImageOps

_SIDE = 256


def _edges(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    outline = image.convert("L").filter(ImageFilter.GaussianBlur(1)).filter(ImageFilter.FIND_EDGES)
    return ImageOps.invert(ImageOps.autocontrast(ImageOps.crop(outline, 1), cutoff=1))


def _blur(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(6))


def _dark(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    pixels = 0.08 * np.asarray(image) + rng.normal(0, 4, (_SIDE, _SIDE, 3))
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


SHIFTS: dict[str, Callable[[Image.Image, np.random.Generator], Image.Image]] = {
    "edges": _edges,
    "blur": _blur,
    "dark": _dark,
}


def shift(pixels: np.ndarray, kind: str, digest: str) -> Image.Image:
    """Returns the shifted picture. Its noise is seeded by the original's content digest."""
    image = Image.fromarray(pixels).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    return SHIFTS[kind](image, np.random.default_rng(int(digest[:8], 16)))
