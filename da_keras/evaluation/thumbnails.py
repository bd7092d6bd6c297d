"""Small pictures that a page carries inside itself."""

import base64
import io

import numpy as np
from PIL import Image

from da_keras.classifier.runtime import Runtime
from da_keras.data.entry import Entry


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def of_pixels(pixels: np.ndarray, side: int = 128) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((side, side))
    image.save(buffer := io.BytesIO(), "JPEG", quality=75, optimize=True)
    return data_uri(buffer.getvalue(), "jpeg")


def thumbnail(entry: Entry, side: int = 128) -> str:
    return of_pixels(entry.pixels(side), side)


def if_readable(runtime: Runtime, entry: Entry) -> str:
    """As the model saw it, or empty: a camera's folder may have lost an image since it was read."""
    ((_, pixels),) = runtime.pictures([entry])
    return of_pixels(pixels) if isinstance(pixels, np.ndarray) else ""
