"""The decoder that serves training and prediction."""

import importlib
import io
import os
import re
from pathlib import Path

import numpy as np
from PIL import Image

from da_keras.data.decode import formats
from da_keras.data.decode.depth import Ranges
from da_keras.data.decode.formats import JPEG_SIGNATURE, PNG_SIGNATURE
from da_keras.data.decode.picture import MAX_BYTES, Picture, UnreadableImage
from da_keras.errors import brief

# Part of every cache key: raise it when the same file starts to give other pixels.
VERSION = 2
# A file with one of these endings is meant as a picture, whether its format is read or not.
IMAGE_SUFFIXES = frozenset(
    "jpg jpeg jpe jfif jif mpo png apng webp bmp dib tif tiff btf gif heic heif hif avif jp2 j2k j2c jpf jpx "  # noqa: SIM905
    "pbm pgm ppm pnm pam pfm jxl jxr wdp hdp jls tga pcx psd psb xcf exr hdr qoi dds sgi ras dpx xbm xpm svg eps "
    "dcm dicom fits fit fts czi nd2 lif lsm oib oir vsi svs ndpi dm3 dm4 mrc "
    "dng cr2 cr3 crw nef nrw arw sr2 orf rw2 raf pef srw x3f".split()
)

_HEADER_BYTES = 132
# How each format begins. Those after TIFF are known so that they can be named, and are not read.
_HEADERS = {
    "JPEG": re.escape(JPEG_SIGNATURE),
    "PNG": re.escape(PNG_SIGNATURE),
    "WebP": rb"RIFF....WEBP",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "GIF": rb"GIF8[79]a",
    "AVIF": rb"....ftyp(avi[fs]|m[is]f1(....){1,6}avi[fs])",
    "HEIC": rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1)",
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "PNM": rb"P[1-6f]\s+(#|\d+\s+\d)",
    "TIFF": rb"II[*+]\0(?!....CR)|MM\0[*+]",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "JPEG XR": rb"II\xbc",
    "Photoshop": rb"8BPS\0",
    "GIMP": rb"gimp xcf",
    "OpenEXR": rb"v/1\x01",
    "Radiance": rb"#\?(RADIANCE|RGBE)",
    "PAM or colour PFM": rb"P7\nWIDTH|PF\s+\d+\s+\d",
    "QOI": rb"qoif",
    "DDS": rb"DDS \x7c\0",
    "PCX": rb"\x0a[\0\x02-\x05]\x01[\x01\x02\x04\x08]",
    "SGI": rb"\x01\xda[\0\x01][\x01\x02]",
    "Sun raster": rb"\x59\xa6\x6a\x95",
    "DICOM": rb".{128}DICM",
    "FITS": rb"SIMPLE  = ",
    "CZI": rb"ZISRAWFILE",
    "ND2": rb"\xda\xce\xbe\x0a",
    "camera raw": rb"II\*\0....CR|IIR[OS]|IIU\0|FUJIFILMCCD|....ftypcrx ",
}
_READERS = {
    "PNG": formats.png,
    "WebP": lambda data: formats.plain("WebP", data),
    "BMP": lambda data: formats.plain("Bmp", data),
    "GIF": lambda data: formats.plain("Gif", data),
    "AVIF": lambda data: formats.plain("Avif", data),
    "HEIC": formats.heif,
    "JPEG 2000": formats.jpeg2000,
    "PNM": formats.pnm,
    # tifffile is slow to import, and most commands meet no TIFF.
    "TIFF": lambda data: importlib.import_module("da_keras.data.decode.tiff").read(data),
}


def _format(data: bytes) -> str | None:
    return next((name for name, header in _HEADERS.items() if re.match(header, data[:_HEADER_BYTES], re.DOTALL)), None)


def has_image_header(path: Path) -> bool:
    """Whether the file begins as an image does, in a format that is read or not."""
    try:
        with path.open("rb") as file:
            return _format(file.read(_HEADER_BYTES)) is not None
    except OSError:
        return False


def least_decoded_side(side: int) -> int:
    """How small a JPEG may be decoded on its way to `side` pixels, without a visible difference there."""
    return max(2 * side, 512)


def read(file: str | os.PathLike[str] | bytes, side: int | None = None) -> Picture:
    """The first half of `decode`: the samples as they are stored."""
    try:
        if not isinstance(file, bytes) and os.path.getsize(file) > MAX_BYTES:
            raise UnreadableImage(f"larger than {MAX_BYTES // 10**9} GB")
        data = file if isinstance(file, bytes) else Path(file).read_bytes()
        name = _format(data)
        if name == "JPEG":
            return formats.jpeg(data, side and least_decoded_side(side))
        if name in _READERS:
            return _READERS[name](data)
    except UnreadableImage:
        raise
    except Exception as error:  # The decoders report damage with many exception types, MemoryError among them.
        raise UnreadableImage(getattr(error, "strerror", None) or brief(error) or repr(error)) from error
    if name:
        raise UnreadableImage(f"{name} files are not read; save it as PNG or TIFF")
    raise UnreadableImage(f"not a JPEG, {', '.join(list(_READERS)[:-1])} or TIFF image")


def decode(file: str | os.PathLike[str] | bytes, side: int | None = None, ranges: Ranges | None = None) -> np.ndarray:
    """Returns the picture that a person sees, as upright sRGB, uint8 `[H, W, 3]`.

    Args:
        file: a path or a file's bytes. The format comes from the content.
        side: the size that the caller will resize to. A large JPEG is then decoded at a half, a quarter or
            an eighth of its size, down to `least_decoded_side`.
        ranges: black and white for deep images that declare no depth, such as a classifier's `ranges`.
            Without them, such an image is a domain of its own.

    Raises:
        UnreadableImage: with the reason.
    """
    return read(file, side).render(ranges or {})


def to_png(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()


def as_jpeg_or_png(path: Path) -> bytes:
    """The file's own bytes if it has one of these two formats, and otherwise its picture as a PNG."""
    data = path.read_bytes()
    return data if data.startswith((JPEG_SIGNATURE, PNG_SIGNATURE)) else to_png(decode(data))
