"""The decoder that serves training and prediction."""

import io
import struct
import warnings
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError

MAX_PIXELS = 250_000_000
# Part of every cache key: raise it when the same file starts to give other pixels.
VERSION = 2
JPEG_SIGNATURE = b"\xff\xd8\xff"
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
# A file with one of these endings is meant as a picture, whether its format is read or not.
IMAGE_SUFFIXES = frozenset(
    "jpg jpeg jpe jfif jif mpo png apng webp bmp dib tif tiff btf gif heic heif hif avif jp2 j2k j2c jpf jpx "  # noqa: SIM905
    "pbm pgm ppm pnm pam pfm jxl jxr wdp hdp jls tga pcx psd psb xcf exr hdr qoi dds sgi ras dpx xbm xpm svg eps "
    "dcm dicom fits fit fts czi nd2 lif lsm oib oir vsi svs ndpi dm3 dm4 mrc "
    "dng cr2 cr3 crw nef nrw arw sr2 orf rw2 raf pef srw x3f".split()
)

# Pillow's other formats stay off; some of them start outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "HEIF")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()
# Pillow refuses twice this number, from the header alone, and only warns below that.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")


class UnreadableImage(Exception):
    """The file gives no picture. The message is the reason."""


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scales deep greyscale, which `convert` would clip."""
    values = np.asarray(image)
    if image.mode == "F":
        if not 0 <= values.min() <= values.max() <= 1:
            raise ValueError("floating-point pixels outside 0 to 1 have no agreed brightness")
        return Image.fromarray(np.rint(values * 255).astype(np.uint8))
    if not 0 <= values.min() <= values.max() < 2**16:
        raise ValueError("pixels outside the 16-bit range have no agreed brightness")
    grey = (values >> 8).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _flatten(image: Image.Image) -> Image.Image:
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = _to_eight_bits(image)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    image = image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(image, mask=image)
    return white


def _orientation(image: Image.Image) -> int:
    """Reads the EXIF block alone, as browsers and the exported decoder do. TIFF and HEIC arrive upright."""
    exif = Image.Exif()
    try:
        exif.load(image.info.get("exif", b""))
        return exif.get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # Damaged metadata does not spoil the picture.
        return 1


def has_image_header(path: Path) -> bool:
    try:
        with Image.open(path, formats=_FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False


def least_decoded_side(side: int) -> int:
    """How small a JPEG may be decoded on its way to `side` pixels, without a visible difference there."""
    return max(2 * side, 512)


def decode(file: Path | bytes, side: int | None = None) -> np.ndarray:
    """Returns the picture that a person sees, as uint8 `[H, W, 3]`.

    EXIF rotation is applied, transparency is flattened on white, and an animation gives its first frame.

    Args:
        file: a path or a file's bytes. The format comes from the content.
        side: the size that the caller will resize to. A large JPEG is then decoded at a half, a quarter or
            an eighth of its size, down to `least_decoded_side`.

    Raises:
        UnreadableImage: with the reason.
    """
    try:
        with Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=_FORMATS) as image:
            if side and image.format in ("JPEG", "MPO"):
                image.draft(None, (least_decoded_side(side),) * 2)
            image.load()
            picture, turn = _flatten(image), _UPRIGHT.get(_orientation(image))
            return np.asarray(picture if turn is None else picture.transpose(turn))
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"larger than {MAX_PIXELS // 10**6} megapixels") from error
    except UnidentifiedImageError as error:
        raise UnreadableImage("not a JPEG, PNG, WebP, BMP, TIFF, GIF or HEIC image") from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders report damage with many exception types.
        raise UnreadableImage(getattr(error, "strerror", None) or str(error).strip() or repr(error)) from error


def to_png(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()


def as_jpeg_or_png(path: Path, pixels: np.ndarray | None = None) -> bytes:
    """The file's own bytes if it has one of these two formats, and otherwise its picture, or `pixels`, as a PNG."""
    data = path.read_bytes()
    if data.startswith((JPEG_SIGNATURE, PNG_SIGNATURE)):
        return data
    return to_png(decode(data) if pixels is None else pixels)
