"""One picture as people's programs save it. `VARIANTS` maps a name to (bytes, the pixels seen, mean error allowed)."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import tifffile
from PIL import Image, ImageCms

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
    if kind == "HEIF":
        pillow_heif.from_pillow(image).save(buffer := io.BytesIO(), **options)
    else:
        image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def exif(orientation, order=">"):
    entries = struct.pack(f"{order}HHI4s", 0x010F, 2, 4, b"Cam\0") + struct.pack(
        f"{order}HHIHH", 0x0112, 3, 1, orientation, 0
    )
    return b"Exif\0\0" + (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HIH", 42, 8, 2) + entries + bytes(4)


def tiff(*pages, **options):
    with tifffile.TiffWriter(buffer := io.BytesIO(), imagej=options.pop("imagej", False)) as writer:
        for page in pages:
            writer.write(page, **options)
    return buffer.getvalue()


def chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def with_chunk(png, name, data):
    return png[:33] + chunk(name, data) + png[33:]


def raw_png(width, height, depth, colour_type, rows):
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
_white_object = np.dstack([np.full_like(RGB, 250), ALPHA])
_grey12, _rgb12 = GREY.astype("u2") * 16, RGB.astype("u2") * 16
_dark = GREY // 8
_jpeg, _png = save(RGB, "JPEG", quality=95), save(RGB, "PNG")
_hex = b"\nexif\n  44\n" + exif(6).hex("\n", 18).encode() + b"\n"


def _profile(gamma, red=(0.64, 0.33), green=(0.3, 0.6)):
    primaries = [*red, 1, *green, 1, 0.15, 0.06, 1]
    return imagecodecs.cms_profile("rgb", whitepoint=[0.3127, 0.329, 1], primaries=primaries, gamma=gamma)


def _in(profile):
    """The picture's values under another profile."""
    return ImageCms.profileToProfile(Image.fromarray(RGB), ImageCms.createProfile("sRGB"), io.BytesIO(profile))


def _screen(linear):
    return 255 * np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
LINEAR, WIDE = _profile(1.0), _profile(1.8, (0.68, 0.32), (0.21, 0.71))
_linear_grey = imagecodecs.cms_profile("gray", whitepoint=[0.3127, 0.329, 1], gamma=1.0)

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
    "png one bit key": (save(GREY > 99, "PNG", transparency=0), _three(255 * (GREY > 99)), 0),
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
    "heic wide gamut": (save(_in(WIDE), "HEIF", quality=95, icc_profile=WIDE), RGB, 4),
    "avif": (save(RGB, "AVIF", quality=95), RGB, 3),
    "avif turned": (save(STORED[6], "AVIF", quality=95, exif=exif(6)), RGB, 3),
    "avif 12-bit": (imagecodecs.avif_encode(_rgb12, 95, bitspersample=12, speed=10), RGB, 3),
    "jp2": (save(RGB, "JPEG2000"), RGB, 0),
    "jp2 12-bit, dark": (imagecodecs.jpeg2k_encode(_rgb12 // 8, bitspersample=12), RGB / 8, 0.5),
    "ppm": (save(RGB, "PPM"), RGB, 0),
    "ppm 12 bits in 16": (b"P6 64 48 65535\n" + _rgb12.astype(">u2").tobytes(), RGB, 0),
    "pgm 10-bit, dark": (b"P5\n# x\n64 48\n1023\n" + (_dark * 4).astype(">u2").tobytes(), _three(_dark), 0),
    "12-bit jpeg": (imagecodecs.jpeg8_encode(_rgb12, 95, bitspersample=12), RGB, 2),
    "jpeg without its end": (_jpeg[:-2], RGB, 2),
    "jpeg progressive without its end": (save(RGB, "JPEG", quality=95, progressive=True)[:-2], RGB, 2),
    "jpeg padded": (_jpeg[:-2] + bytes(500), RGB, 2),
    "jpeg with a trailer": (_jpeg + b"a video", RGB, 2),
    "jpeg srgb": (save(RGB, "JPEG", quality=95, icc_profile=SRGB), RGB, 2),
    "jpeg linear": (save(_in(LINEAR), "JPEG", quality=98, subsampling=0, icc_profile=LINEAR), RGB, 3),
    "jpeg wide gamut, long profile": (save(_in(WIDE), "JPEG", quality=98, icc_profile=WIDE + bytes(10**5)), RGB, 4),
    "jpeg with a damaged profile": (save(RGB, "JPEG", quality=95, icc_profile=b"nonsense"), RGB, 2),
    "jpeg grey with a colour profile": (save(GREY, "JPEG", quality=95, icc_profile=LINEAR), _three(GREY), 1),
    "png wide gamut": (save(_in(WIDE), "PNG", icc_profile=WIDE), RGB, 1),
    "png linear grey": (save(GREY, "PNG", icc_profile=_linear_grey), _three(_screen(GREY / 255)), 1),
    "png linear gamma": (with_chunk(_png, b"gAMA", (100_000).to_bytes(4)), 255 * (RGB / 255) ** (1 / 2.2), 0.5),
    "png screen gamma": (with_chunk(_png, b"gAMA", (45_455).to_bytes(4)), RGB, 0),
    "png long text": (with_chunk(_png, b"zTXt", b"notes\0\0" + zlib.compress(b"x" * 2**21)), RGB, 0),
    "png turned in its text": (
        with_chunk(save(STORED[6], "PNG"), b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(_hex)),
        RGB,
        0,
    ),
    "png without its end": (_png[:-12], RGB, 0),
    "png white object": (save(_white_object, "PNG"), _three(ALPHA / 255 * 250), 0.5),
    "png 12 bits in 16": (imagecodecs.png_encode(_grey12), _three(GREY), 0),
    "png 12 bits in 16, alpha": (imagecodecs.png_encode(_rgba.astype("u2") * 16), _on_white(RGB, ALPHA), 0.5),
    "png 12 bits scaled, dim": (with_chunk(_deep(_dark, 0), b"sBIT", b"\x0c"), _three(_dark), 0),
    "png 12 bits left low": (with_chunk(imagecodecs.png_encode(_grey12), b"sBIT", b"\x0c"), _three(GREY), 0),
    "png 16-bit key": (
        with_chunk(_deep(GREY, 0), b"tRNS", (60 * 257).to_bytes(2)),
        _on_white(_three(GREY), 255 * (GREY != 60)),
        0,
    ),
    **{f"tiff turned {o}": (tiff(STORED[o], extratags=[(274, "H", 1, o)]), RGB, 0) for o in (3, 5, 8)},
    "tiff packed, dark": (tiff(_dark.astype("u2") * 16, bitspersample=12), _three(_dark), 0),
    "tiff declared, dark": (tiff(_dark.astype("u2") * 16, extratags=[(281, "H", 1, 4095)]), _three(_dark), 0),
    "tiff with its own maximum": (tiff(_grey12, extratags=[(281, "H", 1, _grey12.max())]), _three(GREY), 0),
    "tiff 12-bit colour, big-endian": (tiff(_rgb12.astype(">u2")), RGB, 0),
    "tiff int32": (tiff(GREY.astype("i4")), _three(GREY), 0),
    "tiff signed": (tiff((GREY.astype("i4") * 257 - 32768).astype("i2")), _three(GREY), 0),
    "tiff with no-data": (
        tiff(np.where(_x > 9, _grey12.astype("i2"), -9999), extratags=[(42113, "s", 0, "-9999")]),
        _three(GREY * (_x > 9)),
        0,
    ),
    "tiff float": (tiff((RGB / 255).astype("f4"), photometric="rgb"), RGB, 0),
    "tiff float around zero": (tiff(GREY / 127.5 - 1), _three(GREY), 0),
    "tiff float to 255, with gaps": (tiff(np.where(_x > 9, GREY, np.nan)), _three(GREY * (_x > 9)), 0),
    "tiff white is zero": (tiff(65535 - GREY.astype("u2") * 257, photometric="miniswhite"), _three(GREY), 0),
    "tiff planar": (tiff(_rgb12.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"), RGB, 0),
    "tiff channels": (tiff(RGB.transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"}), RGB, 0),
    "tiff two channels": (tiff(RGB.transpose(2, 0, 1)[:2], imagej=True, metadata={"axes": "CYX"}), RGB * [1, 1, 0], 0),
    "tiff thumbnail first": (tiff(RGB[::4, ::4], RGB), RGB, 0),
    "tiff infrared": (tiff(np.dstack([RGB, GREY])), RGB, 0),
    "tiff five bands, three of them RGB": (
        tiff(np.dstack([RGB, GREY, GREY]), photometric="rgb", planarconfig=1),
        RGB,
        0,
    ),
    "tiff alpha": (tiff(_rgba), _on_white(RGB, ALPHA), 0.1),
    "tiff soft alpha": (save(np.dstack([RGB, GREY]), "TIFF"), _on_white(RGB, GREY), 0.1),
    "tiff premultiplied": (
        tiff(np.dstack([RGB * (ALPHA[..., None] / 255), ALPHA]).astype("u1"), extrasamples=[1]),
        _on_white(RGB, ALPHA),
        0.5,
    ),
    "tiff palette": (save(_palette, "TIFF", compression="tiff_lzw"), _palette_seen, 0),
    "tiff fax": (save(GREY > 99, "TIFF", compression="group4"), _three(255 * (GREY > 99)), 0),
    "tiff jpeg": (tiff(RGB, compression="jpeg"), RGB, 3),
    "tiff jpeg from libtiff": (save(RGB, "TIFF", compression="jpeg"), RGB, 3),
    "tiff ycbcr": (save(Image.fromarray(RGB).convert("YCbCr"), "TIFF", compression="tiff_lzw"), RGB, 2),
    "tiff lab": (save(Image.fromarray(RGB).convert("LAB"), "TIFF"), RGB, 2),
    "tiff 16-bit wide gamut": (tiff(np.asarray(_in(WIDE)).astype("u2") * 257, iccprofile=WIDE), RGB, 1),
}
