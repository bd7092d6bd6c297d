"""Decodes JPEG and PNG bytes inside a TensorFlow graph to the picture that `da_keras.data.decode` gives, or refuses."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from da_keras.data.decode import depth, formats, least_decoded_side
from da_keras.data.decode.picture import GAMMA_TOLERANCE, MAX_PIXELS, PALE, SCREEN_GAMMA
from da_keras.export.graph_bytes import number, part, require
from da_keras.export.graph_colour import to_srgb

_EXIF = b"Exif\x00\x00"
_ORIENTATION_TAG = 0x0112
_INSTEAD = "or send pixels to serving_pixels."


class _Stored(NamedTuple):
    """A file's RGB or RGBA, its ICC profile with the space that it must be for, and its EXIF as bytes or as text."""

    samples: tf.Tensor
    profile: tf.Tensor
    space: tf.Tensor
    exif: tf.Tensor
    exif_text: tf.Tensor


def _orientation(exif: tf.Tensor) -> tf.Tensor:
    """The orientation in the first directory of a TIFF block, or 0."""
    exif = tf.where(part(exif, 0, 6) == _EXIF, part(exif, 6), exif)

    def read(little: bool) -> tf.Tensor:
        directory = number(exif, 4, 4, little)
        end = directory + 2 + 12 * number(exif, directory, 2, little)
        (at,) = tf.while_loop(
            lambda at: (at < end) & (number(exif, at, 2, little) != _ORIENTATION_TAG),
            lambda at: (at + 12,),
            (directory + 2,),
        )
        # The standard asks for 16 bits, but some programs write 32, of which one half is then zero.
        wide = number(exif, at + 2, 2, little) != 3
        value = number(exif, at + tf.where(wide & (not little), 10, 8), 2, little)
        return tf.where((at < end) & (number(exif, 2, 2, little) == 42), value, 0)

    return tf.cond(part(exif, 0, 2) == b"II", lambda: read(True), lambda: read(False))


def _small_enough(data: tf.Tensor, height: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    small = tf.cast(height, tf.float64) * tf.cast(width, tf.float64) <= MAX_PIXELS
    return require(small, f"The image is larger than {MAX_PIXELS // 10**6} megapixels.", data)


def _jpeg_header(data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
    """Where the first scan and the frame's header start, the EXIF block and the profile. Thumbnails are passed over."""

    def more(at: tf.Tensor, *found: tf.Tensor) -> tf.Tensor:
        return (at < tf.strings.length(data)) & (part(data, at, 2) != b"\xff\xda")

    def advance(at: tf.Tensor, frame: tf.Tensor, exif: tf.Tensor, profile: tf.Tensor) -> tuple[tf.Tensor, ...]:
        marker = number(data, at + 1, 1)
        is_segment = (number(data, at, 1) == 0xFF) & (marker >= 0xC0) & (marker < 0xFF) & (marker // 8 != 0xD0 // 8)
        length = tf.where(is_segment, number(data, at + 2, 2), -1)  # Padding is passed a byte at a time.
        body = part(data, at + 4, tf.maximum(length - 2, 0))
        return (
            at + 2 + length,
            tf.where(is_segment & (marker // 16 == 0xC) & ((marker == 0xC0) | (marker % 4 > 0)), at, frame),
            tf.where((exif == b"") & (marker == 0xE1) & (part(body, 0, 6) == _EXIF), body, exif),
            profile + tf.where((marker == 0xE2) & (part(body, 0, 12) == b"ICC_PROFILE\0"), part(body, 14), b""),
        )

    return tf.while_loop(more, advance, (2, tf.strings.length(data), tf.constant(b""), tf.constant(b"")))


def _decode_jpeg(data: tf.Tensor, side: int) -> _Stored:
    scan, frame, exif, profile = _jpeg_header(data)
    height, width, channels = number(data, frame + 5, 2), number(data, frame + 7, 2), number(data, frame + 9, 1)
    data = require(number(data, frame + 4, 1) == 8, f"The JPEG is damaged or deep. Send 8 bits, {_INSTEAD}", data)
    data = _small_enough(data, height, width)
    spare = tf.minimum(height, width) // least_decoded_side(side)
    halvings = tf.reduce_sum(tf.cast(spare >= tf.constant([2, 4, 8]), tf.int32))

    def read(whole: tf.Tensor) -> tf.Tensor:
        ways = [functools.partial(tf.io.decode_jpeg, whole, 3, 2**i, dct_method="INTEGER_ACCURATE") for i in range(4)]
        return tf.switch_case(halvings, ways)

    def read_unfinished() -> tf.Tensor:
        used = part(data, 0, 1 + tf.cast(tf.reduce_max(tf.where(tf.io.decode_raw(data, tf.uint8) > 0)), tf.int32))
        one, other = (read(used + ending) for ending in formats.JPEG_ENDINGS)
        changed = tf.math.count_nonzero(tf.reduce_any(one != other, 2))
        return require(changed <= formats.JPEG_BLOCK_PIXELS, "The JPEG is cut short.", one)

    ends = tf.size(tf.strings.split(part(data, scan), formats.JPEG_END, maxsplit=1)) > 1
    space = tf.where(channels == 1, b"GRAY", tf.where(channels == 3, b"RGB ", b"CMYK"))
    return _Stored(tf.cond(ends, lambda: read(data), read_unfinished), profile, space, exif, tf.constant(b""))


def _png_chunks(data: tf.Tensor, starts: Sequence[bytes]) -> list[tf.Tensor]:
    """For each name, with any first bytes of the content, the rest of the first such chunk."""
    lengths = tf.constant([len(start) for start in starts])

    def advance(at: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        match = tf.strings.substr(tf.fill([len(starts)], part(data, at + 4, 80)), 0 * lengths, lengths) == list(starts)
        return at + 12 + number(data, at, 4), tf.where(match & (found == tf.strings.length(data)), at, found)

    _, found = tf.while_loop(
        lambda at, _: (at < tf.strings.length(data)) & (part(data, at + 4, 4) != b"IEND"),
        advance,
        (8, tf.fill([len(starts)], tf.strings.length(data))),
    )
    places = zip(tf.unstack(found, len(starts)), map(len, starts), strict=True)
    return [part(data, at + 4 + length, tf.maximum(number(data, at, 4) + 4 - length, 0)) for at, length in places]


def _inflate(data: tf.Tensor) -> tf.Tensor:
    """Little is let in, since a kilobyte can hold a megabyte."""
    data = require(
        tf.strings.length(data) <= 2**16, f"The PNG's profile is too large. Convert it to sRGB, {_INSTEAD}", data
    )
    return tf.cond(data == b"", lambda: data, lambda: tf.io.decode_compressed(data, "ZLIB"))


def _orientation_in_text(text: tf.Tensor) -> tf.Tensor:
    """Finds the tag in an EXIF block that is written in hexadecimal."""
    digits = tf.strings.regex_replace(text, r"\s", "")
    tag = r"(?s)^.*?(?:0112000300000001000|12010300010000000)([1-8]).*$"
    return number(tf.strings.regex_replace(digits, tag, r"\1"), 0, 1) - ord("0")


def _to_eight_bits(samples: tf.Tensor, black: tf.Tensor | float, white: tf.Tensor | float) -> tf.Tensor:
    values = tf.cast(samples, tf.float32)
    scaled = tf.round(tf.clip_by_value(values - black, 0, white - black) / ((white - black) / 255))
    return tf.cast(tf.where(tf.equal(black, 0) & tf.equal(white, depth.FULL[1]), values // 256, scaled), tf.uint8)


def _deep_colours(samples: tf.Tensor, declared: tf.Tensor, levels: Sequence[float] | None) -> tf.Tensor:
    values = tf.cast(samples, tf.float32)
    black, white = map(float, levels or depth.FULL)
    if levels:
        fits = tf.abs(tf.reduce_mean(values) - (black + white) / 2) <= depth.MISFIT * (white - black)
        refusal = f"The image's values lie far outside the model's range of {black:g} to {white:g}."
    else:  # Only an image that needs all 16 bits looks the same in any domain.
        low, high = (sign * tf.reduce_min(tf.nn.max_pool2d(sign * values[None], 2, 1, "SAME")) for sign in (1, -1))
        fits = (high > 2**15) & (high - low > 2**14)
        refusal = f"The model has no range for a 16-bit PNG that declares no depth. Send 8 bits, {_INSTEAD}"
    samples = require(declared | fits, refusal, samples)
    return _to_eight_bits(samples, tf.where(declared, 0.0, black), tf.where(declared, float(depth.FULL[1]), white))


def _flatten(pixels: tf.Tensor, alpha: tf.Tensor) -> tf.Tensor:
    colours, alpha = tf.cast(pixels, tf.float32), tf.cast(alpha, tf.float32)
    total, weight = (tf.reduce_sum(tf.cast(tf.reduce_sum(x, 2), tf.float64)) for x in (colours * alpha, alpha))
    ground = tf.where((total >= 3 * PALE * weight) & (weight > 0), 0.0, 255.0)
    return tf.cast(tf.round(ground + alpha / 255 * (colours - ground)), tf.uint8)


def _decode_png(data: tf.Tensor, levels: Sequence[float] | None) -> _Stored:
    data = _small_enough(data, number(data, 20, 4), number(data, 16, 4)) + formats.PNG_END
    names = [b"tRNS", b"sBIT", b"iCCP", b"sRGB", b"gAMA", b"eXIf"]
    names += [name + formats.PNG_EXIF_KEYWORD for name in (b"tEXt", b"zTXt")]
    key, bits, named, srgb, gamma, exif, text, packed = _png_chunks(data, names)
    profile = _inflate(part(named, 2 + tf.strings.length(tf.strings.split(named + b"\0", b"\0", maxsplit=1)[0])))
    # Asked for an alpha channel that is not there, TensorFlow makes a picture of under 8 bits nearly transparent.
    has_alpha = (number(data, 25, 1) >= 4) | (key != b"")

    def read(kind: tf.DType) -> tf.Tensor:
        return tf.cond(has_alpha, *(functools.partial(tf.io.decode_png, data, n, kind) for n in (4, 3)))

    def deep() -> tf.Tensor:
        samples, used = read(tf.uint16), number(bits + b"\x10", 0, 1)
        colours, alpha = samples[..., :3], tf.cast(samples[..., 3:], tf.float32)
        scaled_up = (used < 16) & (tf.reduce_max(tf.cast(colours, tf.int32)) >= 2**used)
        widths = tf.constant(depth.WIDTHS, tf.float32)
        solid = tf.reduce_min(widths[widths >= tf.reduce_max(alpha)])
        colours = _deep_colours(colours, scaled_up | (profile != b""), levels)
        return tf.concat([colours, _to_eight_bits(alpha, 0.0, solid)], 2)

    samples = tf.cond(number(data, 24, 1) == 16, deep, lambda: read(tf.uint8))
    colours, exponent = samples[..., :3], tf.cast(number(gamma, 0, 4), tf.float32) / 1e5 * SCREEN_GAMMA
    table = tf.cast(tf.round(255 * tf.linspace(0.0, 1.0, 256) ** (1 / exponent)), tf.uint8)
    odd_gamma = (named + srgb == b"") & (exponent > 0) & (tf.abs(exponent - 1) > GAMMA_TOLERANCE)
    shown = tf.cond(odd_gamma, lambda: tf.gather(table, tf.cast(colours, tf.int32)), lambda: colours)
    space = tf.where(number(data, 25, 1) % 4 == 0, b"GRAY", b"RGB ")
    return _Stored(tf.concat([shown, samples[..., 3:]], 2), profile, space, exif, text + _inflate(part(packed, 1)))


def decode_and_resize(data: tf.Tensor, side: int, ranges: depth.Ranges) -> tf.Tensor:
    """One file's bytes as upright float32 `[side, side, 3]`. Other formats fail the request, with a message."""
    is_jpeg = part(data, 0, len(formats.JPEG_SIGNATURE)) == formats.JPEG_SIGNATURE
    is_png = part(data, 0, len(formats.PNG_SIGNATURE)) == formats.PNG_SIGNATURE
    data = require(is_jpeg | is_png, f"image_bytes must be a JPEG or PNG file. Convert other formats, {_INSTEAD}", data)
    stored = tf.cond(is_jpeg, lambda: _decode_jpeg(data, side), lambda: _decode_png(data, ranges.get("uint16")))
    colours, alpha = to_srgb(stored.samples[..., :3], stored.profile, stored.space), stored.samples[..., 3:]
    pixels = tf.cond(tf.size(alpha) > 0, lambda: _flatten(colours, alpha), lambda: colours)
    turn = tf.where(stored.exif != b"", _orientation(stored.exif), _orientation_in_text(stored.exif_text))
    # Squashing to a square commutes with turning, so only the small picture is turned.
    image = tf.image.resize(tf.ensure_shape(pixels, (None, None, 3)), (side, side), antialias=True)

    def among(*values: int) -> tf.Tensor:
        return tf.reduce_any(turn == tf.constant(values))

    image = tf.where(among(5, 6, 7, 8), tf.transpose(image, (1, 0, 2)), image)
    image = tf.where(among(2, 3, 6, 7), tf.reverse(image, [1]), image)
    return tf.where(among(3, 4, 7, 8), tf.reverse(image, [0]), image)
