"""Decodes JPEG and PNG bytes inside a TensorFlow graph to the picture that `da_keras.data.decode` gives."""

import functools

import tensorflow as tf

from da_keras.data.decode import JPEG_SIGNATURE, MAX_PIXELS, PNG_SIGNATURE, least_decoded_side

_EXIF = b"Exif\x00\x00"
_ORIENTATION_TAG = 0x0112


def _slice(data: tf.Tensor, start: tf.Tensor | int, length: tf.Tensor | int) -> tf.Tensor:
    """Like `data[start : start + length]`, which is short or empty past the end."""
    start = tf.minimum(tf.cast(start, tf.int64), tf.cast(tf.strings.length(data), tf.int64))
    return tf.strings.substr(data, start, tf.maximum(tf.cast(length, tf.int64), 0))


def _number(data: tf.Tensor, start: tf.Tensor | int, size: int, little_endian: tf.Tensor | bool = False) -> tf.Tensor:
    digits = tf.cast(tf.io.decode_raw(_slice(data, start, size), tf.uint8, fixed_length=size), tf.int64)
    places = [256**i for i in range(size)]
    rising, falling = tf.constant(places, tf.int64), tf.constant(places[::-1], tf.int64)
    return tf.reduce_sum(digits * tf.where(little_endian, rising, falling))


def _jpeg_exif(data: tf.Tensor) -> tf.Tensor:
    """Walks the segments before the first scan, so that a thumbnail's own EXIF block is never taken."""

    def more(at: tf.Tensor, exif: tf.Tensor) -> tf.Tensor:
        return (exif == b"") & (_number(data, at, 1) == 0xFF) & (_number(data, at + 1, 1) != 0xDA)

    def advance(at: tf.Tensor, exif: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        marker, length = _number(data, at + 1, 1), _number(data, at + 2, 2)
        found = (marker == 0xE1) & (_slice(data, at + 4, 6) == _EXIF)
        return at + tf.where(marker == 0xFF, tf.ones_like(at), 2 + length), tf.where(
            found, _slice(data, at + 10, length - 8), exif
        )

    return tf.while_loop(more, advance, (tf.constant(2, tf.int64), tf.constant(b"")))[1]


def _png_chunk(data: tf.Tensor, name: bytes) -> tf.Tensor:
    size = tf.cast(tf.strings.length(data), tf.int64)
    (at,) = tf.while_loop(
        lambda at: (at < size) & (_slice(data, at + 4, 4) != name),
        lambda at: (at + 12 + _number(data, at, 4),),
        (tf.constant(8, tf.int64),),
    )
    return _slice(data, at + 8, _number(data, at, 4))


def _orientation(exif: tf.Tensor) -> tf.Tensor:
    """The orientation in the first directory of a TIFF block, or 0."""
    exif = tf.where(_slice(exif, 0, 6) == _EXIF, _slice(exif, 6, tf.strings.length(exif)), exif)
    little = _slice(exif, 0, 2) == b"II"
    directory = _number(exif, 4, 4, little)
    end = directory + 2 + 12 * _number(exif, directory, 2, little)
    (at,) = tf.while_loop(
        lambda at: (at < end) & (_number(exif, at, 2, little) != _ORIENTATION_TAG),
        lambda at: (at + 12,),
        (directory + 2,),
    )
    # The standard asks for 16 bits, but some programs write 32.
    wide = _number(exif, at + 2, 2, little) != 3
    value = tf.where(wide, _number(exif, at + 8, 4, little), _number(exif, at + 8, 2, little))
    return tf.where((at < end) & (_number(exif, 2, 2, little) == 42), value, tf.zeros_like(value))


def _check_size(height: tf.Tensor, width: tf.Tensor) -> tf.Operation:
    small = tf.cast(height, tf.float64) * tf.cast(width, tf.float64) <= MAX_PIXELS
    return tf.debugging.Assert(small, [f"The image is larger than {MAX_PIXELS // 10**6} megapixels."])


def _decode_jpeg(data: tf.Tensor, side: int) -> tuple[tf.Tensor, tf.Tensor]:
    shape = tf.io.extract_jpeg_shape(data)
    spare = tf.reduce_min(shape[:2]) // least_decoded_side(side)
    halvings = tf.reduce_sum(tf.cast(spare >= tf.constant([2, 4, 8]), tf.int32))
    reduced = [functools.partial(tf.io.decode_jpeg, data, 3, 2**i, dct_method="INTEGER_ACCURATE") for i in range(4)]
    with tf.control_dependencies([_check_size(shape[0], shape[1])]):
        return tf.switch_case(tf.identity(halvings), reduced), _jpeg_exif(data)


def _decode_png(data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    with tf.control_dependencies([_check_size(_number(data, 20, 4), _number(data, 16, 4))]):
        data = tf.identity(data)

    def flatten() -> tf.Tensor:
        rgba = tf.io.decode_png(data, channels=4)
        alpha = tf.cast(rgba[..., 3:], tf.float32) / 255
        return tf.cast(tf.round(255 + alpha * (tf.cast(rgba[..., :3], tf.float32) - 255)), tf.uint8)

    # Asked for an alpha channel that is not there, TensorFlow makes a picture of under 8 bits nearly transparent.
    has_alpha = (_number(data, 25, 1) >= 4) | (_png_chunk(data, b"tRNS") != b"")
    return tf.cond(has_alpha, flatten, lambda: tf.io.decode_png(data, channels=3)), _png_chunk(data, b"eXIf")


def decode_and_resize(data: tf.Tensor, side: int) -> tf.Tensor:
    """One file's bytes as upright float32 `[side, side, 3]`. Other formats fail the request, with a message."""
    is_jpeg = _slice(data, 0, len(JPEG_SIGNATURE)) == JPEG_SIGNATURE
    known = is_jpeg | (_slice(data, 0, len(PNG_SIGNATURE)) == PNG_SIGNATURE)
    refusal = "image_bytes must be a JPEG or PNG file. Convert other formats, or send pixels to serving_pixels."
    with tf.control_dependencies([tf.debugging.Assert(known, [refusal])]):
        data = tf.identity(data)
    pixels, exif = tf.cond(is_jpeg, lambda: _decode_jpeg(data, side), lambda: _decode_png(data))
    # Squashing to a square commutes with turning, so only the small picture is turned.
    image = tf.image.resize(tf.ensure_shape(pixels, (None, None, 3)), (side, side), antialias=True)
    orientation = _orientation(exif)

    def among(*values: int) -> tf.Tensor:
        return tf.reduce_any(orientation == tf.constant(values, tf.int64))

    image = tf.where(among(5, 6, 7, 8), tf.transpose(image, (1, 0, 2)), image)
    image = tf.where(among(2, 3, 6, 7), tf.reverse(image, [1]), image)
    return tf.where(among(3, 4, 7, 8), tf.reverse(image, [0]), image)
