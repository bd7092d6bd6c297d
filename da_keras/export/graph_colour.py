"""Applies an ICC profile of curves and a matrix, as those of cameras, phones and screens are, inside a graph."""

import numpy as np
import tensorflow as tf

from da_keras.export.graph_bytes import number, part, require

# sRGB's red, green and blue as rows of XYZ, under the D50 white that profiles use.
_SRGB = np.array([[0.43604, 0.22249, 0.01392], [0.38511, 0.71690, 0.09707], [0.14305, 0.06061, 0.71391]])
_MAX_TAGS = 100
_TABLES = (
    "The image's colour profile is a look-up table, which the server cannot apply. "
    "Convert it to sRGB, or send pixels to serving_pixels."
)


def _fixed(profile: tf.Tensor, start: tf.Tensor, count: int) -> tf.Tensor:
    values = tf.io.decode_raw(part(profile, start, 4 * count), tf.int32, little_endian=False, fixed_length=4 * count)
    return tf.cast(values, tf.float32) / 65536


def _curve(profile: tf.Tensor, at: tf.Tensor) -> tf.Tensor:
    """The light for each of the 256 levels."""
    x = tf.linspace(0.0, 1.0, 256)

    def formula() -> tf.Tensor:
        kind = number(profile, at + 8, 2)
        g, a, b, c, d, e, f = tf.unstack(_fixed(profile, at + 12, 7), 7)
        power = tf.maximum(a * x + b, 0) ** g
        two_parts = tf.where(x >= d, power + tf.where(kind == 4, e, 0), c * x + tf.where(kind == 4, f, 0))
        return tf.where(kind == 0, x**g, tf.where(kind < 3, power + tf.where(kind == 2, c, 0), two_parts))

    def table() -> tf.Tensor:
        count = number(profile, at + 8, 4)
        raw = tf.io.decode_raw(part(profile, at + 12, 2 * tf.minimum(count, 2**16)) + bytes(4), tf.uint8)
        y = 256 * tf.cast(raw[:-1:2], tf.float32) + tf.cast(raw[1::2], tf.float32)
        place = x * tf.cast(tf.size(y) - 3, tf.float32)
        below = tf.maximum(tf.cast(place, tf.int32), 0)
        between = tf.gather(y, below) * (1 - place % 1) + tf.gather(y, below + 1) * (place % 1)
        return tf.where(count == 0, x, tf.where(count == 1, x ** (y[0] / 256), between / 65535))

    return tf.cond(part(profile, at, 4) == b"para", formula, table)


def to_srgb(pixels: tf.Tensor, profile: tf.Tensor, space: tf.Tensor) -> tf.Tensor:
    """Converts uint8 `[H, W, 3]`. As in training, a profile that is damaged or not for `space` is ignored."""

    def convert() -> tf.Tensor:
        listed = part(profile, 132, 12 * tf.minimum(number(profile, 128, 4), _MAX_TAGS))
        tags = tf.reshape(tf.io.decode_raw(listed, tf.int32, little_endian=False, fixed_length=12 * _MAX_TAGS), (-1, 3))
        names, offsets, _ = tf.unstack(tags, 3, axis=1)

        def find(name: bytes) -> tf.Tensor:
            return tf.reduce_max(tf.where(names == int.from_bytes(name), offsets, 0)) % 2**30

        grey = space == b"GRAY"
        plain = (find(b"A2B0") == 0) & (find(b"D2B0") == 0) & (part(profile, 20, 4) == b"XYZ ")
        starts = [tf.where(grey, find(b"kTRC"), find(name)) for name in (b"rTRC", b"gTRC", b"bTRC")]
        starts = require(plain, _TABLES, tf.stack(starts))
        curves = tf.map_fn(lambda at: _curve(profile, at), starts, fn_output_signature=tf.float32)
        primaries = tf.stack([_fixed(profile, find(name) + 8, 3) for name in (b"rXYZ", b"gXYZ", b"bXYZ")])
        matrix = tf.where(grey, tf.eye(3), primaries @ np.linalg.inv(_SRGB).astype(np.float32))

        def apply(levels: tf.Tensor) -> tf.Tensor:
            light = tf.gather(tf.reshape(curves, (-1,)), tf.cast(levels, tf.int32) + tf.constant([0, 256, 512]))
            light = tf.clip_by_value(tf.tensordot(light, matrix, 1), 0, 1)
            return tf.round(255 * tf.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055))

        probe = np.random.default_rng(0).integers(0, 256, (1024, 3)).astype(np.float32)
        changes = tf.reduce_all(starts > 0) & (tf.reduce_max(tf.abs(apply(probe) - probe)) > 1)
        return tf.cond(changes, lambda: tf.cast(apply(pixels), tf.uint8), lambda: pixels)

    return tf.cond((part(profile, 36, 4) == b"acsp") & (part(profile, 16, 4) == space), convert, lambda: pixels)
