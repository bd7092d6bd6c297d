"""Images as a browser can show them, through the decoder that the model reads with."""

import io
import math

import numpy as np
from PIL import Image

from da_keras.data.entry import Entry

# Areas, in pixels: a tile, and the picture that is shown until someone zooms.
SMALL, LARGE = 192 * 192, 1_000_000
_LOSSLESS, _JPEG_SIDE = 96 * 96, 65_500


def pixels(entry: Entry, area: float) -> np.ndarray:
    """The file's own if it has no more than `area` of them, and else about that many."""
    # A JPEG is decoded at no less than twice this side, which is the height of a 4:3 picture of that area.
    image = Image.fromarray(entry.pixels(round(0.43 * math.sqrt(area))))
    scale = math.sqrt(area / (image.width * image.height))
    image.thumbnail((math.ceil(scale * image.width), math.ceil(scale * image.height)), Image.Resampling.BILINEAR)
    return np.asarray(image)


def encode(picture: np.ndarray, lossless: bool = False) -> tuple[bytes, str]:
    """The bytes of a file, and its media type."""
    image, buffer = Image.fromarray(picture), io.BytesIO()
    if lossless or image.width * image.height <= _LOSSLESS or max(image.size) > _JPEG_SIDE:
        image.save(buffer, "PNG", compress_level=1)
        return buffer.getvalue(), "image/png"
    image.save(buffer, "JPEG", quality=85, subsampling=0)
    return buffer.getvalue(), "image/jpeg"
