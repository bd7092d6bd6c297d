"""One picture as people's programs save it. `VARIANTS` maps a name to (bytes, the pixels seen, mean error allowed)."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
from PIL import Image

pillow_heif.register_heif_opener()

_y, _x = np.mgrid[:48, :64]
RGB = np.stack([_x * 4, _y * 5, 255 - _x * 2 - _y * 2], axis=-1).astype(np.uint8)
GREY = (_x * 3 + _y).astype(np.uint8)
ALPHA = np.where(_x < 20, 0, np.where(_x < 40, 128, 255)).astype(np.uint8)
# How a camera stores the upright picture under each EXIF orientation.
STORED = {
    1: RGB,
    2: RGB[:, ::-1],
    3: RGB[::-1, ::-1],
    4: RGB[::-1],
    5: RGB.transpose(1, 0, 2),
    6: np.rot90(RGB),
    7: RGB[::-1, ::-1].transpose(1, 0, 2),
    8: np.rot90(RGB, -1),
}


def save(image, kind, **options):
    image = Image.fromarray(np.ascontiguousarray(image)) if isinstance(image, np.ndarray) else image
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def exif(orientation, order=">"):
    entries = struct.pack(f"{order}HHI4s", 0x010F, 2, 4, b"Cam\0") + struct.pack(
        f"{order}HHIHH", 0x0112, 3, 1, orientation, 0
    )
    return b"Exif\0\0" + (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HIH", 42, 8, 2) + entries + bytes(4)


def raw_png(width, height, depth, colour_type, rows):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + chunk(b"IDAT", zlib.compress(b"".join(b"\0" + r for r in rows)))
        + chunk(b"IEND", b"")
    )


def _three(grey):
    return np.stack([grey] * 3, axis=-1)


def _on_white(pixels, alpha):
    return np.rint(255 + alpha[..., None] / 255 * (pixels - 255.0))


def _deep(pixels, colour_type):
    return raw_png(64, 48, 16, colour_type, (row.tobytes() for row in (pixels.astype(int) * 257).astype(">u2")))


_palette = Image.fromarray(RGB).quantize(200)
_palette_seen = np.asarray(_palette.convert("RGB"))
_few = Image.fromarray(RGB).quantize(12)
_few_seen = np.asarray(_few.convert("RGB"))
_rgba = np.dstack([RGB, ALPHA])
_cmyk = Image.frombytes("CMYK", (64, 48), np.dstack([255 - RGB, GREY // 3]).tobytes())
_cmyk_seen = RGB * (1 - (GREY // 3)[..., None] / 255)
_keyed = np.where((ALPHA == 0)[..., None], np.uint8(7), RGB)
_xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'

VARIANTS = {
    "jpeg": (save(RGB, "JPEG", quality=95), RGB, 2),
    "jpeg progressive": (save(RGB, "JPEG", quality=95, progressive=True), RGB, 2),
    "jpeg grey": (save(GREY, "JPEG", quality=95), _three(GREY), 1),
    "jpeg cmyk": (save(_cmyk, "JPEG", quality=95), _cmyk_seen, 2),
    "jpeg with two frames": (
        save(STORED[6], "MPO", save_all=True, append_images=[_palette.convert("RGB")], exif=exif(6)),
        RGB,
        3,
    ),
    "jpeg with damaged exif": (save(RGB, "JPEG", quality=95, exif=b"Exif\0\0nonsense"), RGB, 2),
    "jpeg with stale xmp": (save(RGB, "JPEG", quality=95, xmp=_xmp), RGB, 2),
    **{f"jpeg turned {o}": (save(STORED[o], "JPEG", quality=95, exif=exif(o, "<>"[o % 2])), RGB, 2) for o in STORED},
    "png": (save(RGB, "PNG"), RGB, 0),
    "png turned": (save(STORED[6], "PNG", exif=exif(6)), RGB, 0),
    "png alpha": (save(_rgba, "PNG"), _on_white(RGB, ALPHA), 0.1),
    "png grey": (save(GREY, "PNG"), _three(GREY), 0),
    "png grey alpha": (save(np.dstack([GREY, ALPHA]), "PNG"), _on_white(_three(GREY), ALPHA), 0.1),
    "png one bit": (save(GREY > 99, "PNG"), _three(255 * (GREY > 99)), 0),
    "png palette": (save(_palette, "PNG"), _palette_seen, 0),
    "png palette alpha": (
        save(_palette, "PNG", transparency=3),
        _on_white(_palette_seen, 255 * (np.asarray(_palette) != 3)),
        0,
    ),
    "png 4-bit palette": (save(_few, "PNG", bits=4), _few_seen, 0),
    "png 4-bit palette alpha": (
        save(_few, "PNG", bits=4, transparency=3),
        _on_white(_few_seen, 255 * (np.asarray(_few) != 3)),
        0,
    ),
    "png 4-bit opaque key": (save(_few, "PNG", bits=4, transparency=b"\xff"), _few_seen, 0),
    "png one bit key": (save(GREY > 99, "PNG", transparency=0), np.full_like(RGB, 255), 0),
    "png colour key": (save(_keyed, "PNG", transparency=(7, 7, 7)), _on_white(RGB, 255 * (ALPHA > 0)), 0),
    "png grey key": (save(GREY, "PNG", transparency=60), _on_white(_three(GREY), 255 * (GREY != 60)), 0),
    "png 16-bit grey": (_deep(GREY, 0), _three(GREY), 0),
    "png 16-bit colour": (_deep(RGB, 2), RGB, 0),
    "png 16-bit alpha": (_deep(_rgba, 6), _on_white(RGB, ALPHA), 0.1),
    "png 16-bit grey alpha": (_deep(np.dstack([GREY, ALPHA]), 4), _on_white(_three(GREY), ALPHA), 0.1),
    "webp alpha": (save(_rgba, "WEBP", lossless=True), _on_white(RGB, ALPHA), 0.1),
    "webp turned": (save(STORED[8], "WEBP", lossless=True, exif=exif(8)), RGB, 0),
    "bmp palette": (save(_palette, "BMP"), _palette_seen, 0),
    "tiff turned": (save(STORED[6], "TIFF", tiffinfo={0x0112: 6}), RGB, 0),
    "tiff cmyk": (save(_cmyk, "TIFF"), _cmyk_seen, 1),
    "tiff 16-bit grey": (save(GREY.astype(np.uint16) * 257, "TIFF"), _three(GREY), 0),
    "gif animated": (save(_palette, "GIF", save_all=True, append_images=[Image.new("P", (64, 48))]), _palette_seen, 0),
    "heic": (save(RGB, "HEIF", quality=95), RGB, 3),
    "heic turned": (save(STORED[6], "HEIF", quality=95, exif=exif(6)), RGB, 3),
}
