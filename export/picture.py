"""Reads an image as training does, with NumPy and Pillow alone, or refuses it.

`da_keras.data.decode.decode` reads the rest: other formats, deep colour, bands and damaged files.
"""

import contextlib
import io
import struct
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageCms

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_INSTEAD = "Use python -m da_keras.predict, or da_keras.data.decode.decode."


def _deep_type(image: Any, data: bytes) -> str | None:
    """The type of a plain grey image of more than 8 bits. Refuses what Pillow would read otherwise than training."""
    if image.format == "PNG" and data[24] == 16:
        if data[25] or image.info.keys() & {"transparency", "icc_profile"} or b"sBIT" in data[: data.find(b"IDAT")]:
            raise ValueError(f"This 16-bit PNG is not plain grey. {_INSTEAD}")
        return "uint16"
    if image.format != "TIFF":
        return None
    tags = image.tag_v2
    bits, kind, bands = tags.get(258, (1,))[0], tags.get(339, (1,))[0], tags.get(277, 1)
    plain = image.n_frames == 1 and 330 not in tags and tags.get(274, 1) == 1  # One upright picture.
    if plain and bits <= 8 and kind == 1 and bands in (1, 3):
        return None
    declares = tags.keys() & {281, 34675, 42113} or "SignificantBits" in str(tags.get(270))
    if plain and bits in (16, 32) and bands == tags.get(262) == 1 and not declares and (kind, bits) != (1, 32):
        return f"{('uint', 'int', 'float')[kind - 1]}{bits}"
    raise ValueError(f"This TIFF is not one plain picture. {_INSTEAD}")


def _to_eight_bits(values: np.ndarray, kind: str, metadata: dict[str, Any]) -> np.ndarray:
    levels = metadata.get("pixel_ranges", {"uint16": (0, 65535), "float32": (0, 1)}).get(kind)
    if levels is None:
        raise ValueError(f"The model has no range for {kind} images. {_INSTEAD}")
    black, white = levels
    if abs(np.nanmean(values) - (black + white) / 2) > 1.5 * (white - black):
        raise ValueError(f"Its values lie far outside the model's range of {black:g} to {white:g}.")
    if (kind, black, white) == ("uint16", 0, 65535):
        return (values >> 8).astype(np.uint8)
    return np.rint(255 * np.nan_to_num((values - float(black)) / (white - black)).clip(0, 1)).astype(np.uint8)


def _to_srgb(image: Image.Image, info: dict[Any, Any]) -> Image.Image:
    image = image.convert("CMYK" if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB")
    if profile := info.get("icc_profile"):
        with contextlib.suppress(ImageCms.PyCMSError):
            srgb, exact = (
                ImageCms.createProfile("sRGB"),
                ImageCms.Flags(ImageCms.Flags.NOOPTIMIZE * (image.mode == "L")),
            )
            return ImageCms.buildTransform(io.BytesIO(profile), srgb, image.mode, "RGB", flags=exact).apply(image)
    elif "srgb" not in info and abs((exponent := 2.2 * info.get("gamma", 0) or 1) - 1) > 0.05:
        image = image.point(lambda level: 255 * (level / 255) ** (1 / exponent))
    return image.convert("RGB")


def _orientation(info: dict[Any, Any]) -> int:
    """From EXIF alone. Pillow's `exif_transpose` also obeys XMP, which browsers and training do not."""
    with contextlib.suppress(SyntaxError, ValueError, struct.error):
        exif = Image.Exif()
        exif.load(info.get("exif") or bytes.fromhex(info.get("Raw profile type exif", "").split("\n", 3)[-1]))
        return exif.get(0x0112, 1)
    return 1


def load(path: Path, metadata: dict[str, Any]) -> np.ndarray:
    """Upright sRGB, uint8 `[H, W, 3]`. `metadata` is the model's `da_keras.json`.

    Raises:
        OSError, ValueError: with the reason.
    """
    data = path.read_bytes()
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF"))
    except (Image.UnidentifiedImageError, Image.DecompressionBombError) as error:
        raise ValueError(f"Pillow alone does not read it. {_INSTEAD}") from error
    if data.startswith(b"\xff\xd8") and data.rfind(b"\xff\xd9") < data.find(b"\xff\xda"):
        raise ValueError(f"This JPEG lacks its end. {_INSTEAD}")
    kind = _deep_type(image, data)
    image.draft(None, (max(2 * metadata["side"], 512),) * 2)
    image.load()
    info = image.info
    if kind:
        image = Image.fromarray(_to_eight_bits(np.asarray(image), kind, metadata))
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA")
        alpha = image.getchannel("A")
    image = _to_srgb(image, info)
    if alpha:  # A pale object would vanish on white.
        pale = alpha.getbbox() and np.average(np.asarray(image).mean(axis=2), weights=np.asarray(alpha)) >= 224
        image = Image.composite(image, Image.new("RGB", image.size, "black" if pale else "white"), alpha)
    turn = _UPRIGHT.get(_orientation(info))
    return np.asarray(image if turn is None else image.transpose(turn))
