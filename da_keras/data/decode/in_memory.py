"""Arrays and PIL images as the bytes of a file, so that they take the same way as every other image."""

import io
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from da_keras.data.decode import formats, to_png
from da_keras.errors import UserError, brief


def _of_array(name: str, pixels: np.ndarray, tags: tuple[Any, ...] = ()) -> bytes:
    if pixels.dtype.kind not in "buif" or pixels.ndim not in (2, 3) or not pixels.size or pixels[0, 0].size > 4:
        raise UserError(
            f"{name} is an array of {pixels.dtype.name} with shape {pixels.shape}. "
            "An image is numbers of shape [H, W], or [H, W, C] with 1 to 4 channels."
        )
    pixels = np.atleast_3d(pixels * np.uint8(255) if pixels.dtype == bool else pixels)
    channels = pixels.shape[2]
    pixels = pixels[..., 0] if channels == 1 else pixels
    if pixels.dtype == np.uint8:
        return to_png(pixels)
    import tifffile

    layout: dict[str, Any] = {
        "photometric": "rgb" if channels > 2 else "minisblack",
        "extrasamples": [2] * (1 - channels % 2),
    }
    planes = "contig" if channels > 1 else None
    tifffile.imwrite(
        buffer := io.BytesIO(), pixels, **layout, planarconfig=planes, metadata=None, software=False, extratags=tags
    )
    return buffer.getvalue()


def _of_pillow(name: str, image: Image.Image) -> bytes:
    try:
        image.load()
    except OSError as error:
        raise UserError(f"{name} cannot be read: {brief(error)}.") from error
    exif, turn = Image.Exif(), formats.orientation(image.info.get("exif", b""))
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        return _of_array(name, np.asarray(image), ((ExifTags.Base.Orientation, "H", 1, turn),))
    exif[ExifTags.Base.Orientation] = turn
    if image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    options = {"format": "TIFF"} if image.mode == "CMYK" else {"format": "PNG", "compress_level": 1}
    image.save(buffer := io.BytesIO(), **options, exif=exif, icc_profile=image.info.get("icc_profile"))
    return buffer.getvalue()


def encode(name: str, image: Any) -> bytes:
    """Loses nothing: deep values, transparency, a colour profile and an orientation all stay."""
    return _of_pillow(name, image) if isinstance(image, Image.Image) else _of_array(name, np.asarray(image))
