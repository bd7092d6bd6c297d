"""From the samples that a file stores to the picture that a viewer shows."""

import dataclasses
import functools
import io
import math

import numpy as np
from PIL import Image, ImageCms

from da_keras.data.decode import depth

MAX_PIXELS = 250_000_000
MAX_BYTES = 2 * 10**9
# An object on a transparent ground whose mean level is at least this would vanish on white, and goes on black.
PALE = 224
# A PNG's gamma within this share of a screen's is taken as a screen's, as libpng does.
GAMMA_TOLERANCE = 0.05
SCREEN_GAMMA = 2.2

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_MODES = {1: "L", 3: "RGB", 4: "CMYK"}


class UnreadableImage(Exception):
    """The file gives no picture. The message is the reason."""


def check_size(*sides: int) -> None:
    if math.prod(sides) > MAX_PIXELS:
        raise UnreadableImage(f"larger than {MAX_PIXELS // 10**6} megapixels")


@functools.lru_cache(16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """`None` for sRGB itself, and for a profile that is damaged or made for other channels, which viewers ignore."""
    try:
        exact = ImageCms.Flags(ImageCms.Flags.NOOPTIMIZE * (mode == "L"))  # Its short cut for grey crushes shadows.
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", flags=exact
        )
    except ImageCms.PyCMSError:
        return None
    levels = np.random.default_rng(0).integers(0, 256, 1024 * len(mode), np.uint8)
    probe = Image.frombytes(mode, (32, 32), levels.tobytes())
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None


def _flatten(image: Image.Image, alpha: np.ndarray) -> Image.Image:
    weights = alpha.sum(dtype=np.int64)
    pale = np.einsum("hwc,hw->", np.asarray(image), alpha, dtype=np.int64) >= 3 * PALE * weights > 0
    ground = Image.new("RGB", image.size, "black" if pale else "white")
    ground.paste(image, mask=Image.fromarray(alpha))
    return ground


def _opacity(alpha: np.ndarray) -> np.ndarray:
    if alpha.dtype == np.uint8:
        return alpha
    most = float(np.nan_to_num(alpha, posinf=0).max())
    return depth.to_eight_bits(alpha, 0, next((width for width in depth.WIDTHS if most <= width), most))


@dataclasses.dataclass
class Picture:
    """What a file holds.

    Attributes:
        samples: grey, RGB or CMYK, `[H, W, C]`, of any type.
        alpha: `[H, W]`, if there is transparency.
        white: the value of white, if the file declares its depth.
        kind: the type whose range applies otherwise.
        profile: an ICC profile.
        gamma: the exponent that the samples were encoded with, if there is no profile.
        orientation: as in EXIF.
        inverted: whether zero is white.
        premultiplied: whether the samples were multiplied by alpha.
    """

    samples: np.ndarray
    alpha: np.ndarray | None = None
    white: int | None = None
    kind: str = ""
    profile: bytes | None = None
    gamma: float | None = None
    orientation: int = 1
    inverted: bool = False
    premultiplied: bool = False

    def __post_init__(self) -> None:
        if not self.samples.size or self.samples.shape[2] not in _MODES:
            raise UnreadableImage(f"its samples have the shape {self.samples.shape}")
        self.kind = self.kind or self.samples.dtype.name
        # A profile describes the whole of the type's range.
        if self.white is None and (self.kind == "uint8" or (self.profile and self.kind == "uint16")):
            self.white = np.iinfo(self.kind).max

    @functools.cached_property
    def extent(self) -> depth.Extent | None:
        """Its say in its domain's range."""
        if self.white == depth.FULL[1]:  # A dark frame from the same camera may not show its depth.
            return depth.Extent(self.kind, 0, *depth.FULL, 1, math.nan)
        return None if self.white else depth.measure(self.samples, self.kind)

    def _eight_bits(self, ranges: depth.Ranges) -> np.ndarray:
        if self.white:
            plain = self.white == 255 and self.samples.dtype == np.uint8
            return self.samples if plain else depth.to_eight_bits(self.samples, 0, self.white)
        if self.extent is None:
            raise UnreadableImage("none of its values is a number")
        black, white = ranges.get(self.kind) or depth.find([self.extent])[self.kind]
        if reason := depth.misfit(self.extent.mean, black, white):
            raise UnreadableImage(reason)
        return depth.to_eight_bits(self.samples, black, white)

    def render(self, ranges: depth.Ranges) -> np.ndarray:
        """Upright sRGB, uint8 `[H, W, 3]`. If it needs a range that `ranges` lacks, it is a domain of its own."""
        levels = self._eight_bits(ranges)
        alpha = None if self.alpha is None else _opacity(self.alpha)
        if self.inverted:
            levels = 255 - levels
        if self.premultiplied and alpha is not None:
            levels = np.rint(levels * np.float32(255) / alpha[..., None].clip(1)).clip(0, 255).astype(np.uint8)
        if self.gamma and abs(self.gamma * SCREEN_GAMMA - 1) > GAMMA_TOLERANCE:
            levels = np.rint(255 * np.linspace(0, 1, 256) ** (1 / self.gamma / SCREEN_GAMMA)).astype(np.uint8)[levels]
        height, width, channels = levels.shape
        transform = _to_srgb(self.profile, _MODES[channels]) if self.profile else None
        if channels == 3 and not transform and alpha is None and self.orientation not in _UPRIGHT:
            return np.ascontiguousarray(levels)
        image = Image.frombytes(_MODES[channels], (width, height), levels.tobytes())
        image = transform.apply(image) if transform else image.convert("RGB")
        if alpha is not None and alpha.min() < 255:
            image = _flatten(image, alpha)
        return np.asarray(image.transpose(_UPRIGHT[self.orientation]) if self.orientation in _UPRIGHT else image)


def split_alpha(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Parts grey or RGB, as `[H, W, C]`, from an alpha channel after it."""
    samples = np.atleast_3d(samples)
    if samples.shape[2] > 4:
        raise UnreadableImage(f"it has {samples.shape[2]} bands; save one or three of them")
    return (samples, None) if samples.shape[2] % 2 else (samples[..., :-1], samples[..., -1])
