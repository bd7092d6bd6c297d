"""Small pictures that a page carries inside itself."""

import base64
import io

from PIL import Image

from da_keras.data.entry import Entry


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def thumbnail(entry: Entry, side: int = 128) -> str:
    image = Image.fromarray(entry.pixels(side))
    image.thumbnail((side, side))
    image.save(buffer := io.BytesIO(), "JPEG", quality=75, optimize=True)
    return data_uri(buffer.getvalue(), "jpeg")
