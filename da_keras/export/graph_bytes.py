"""Reads parts of a file's bytes inside a TensorFlow graph. Every export pays for each operation here many times."""

import tensorflow as tf

_TYPES = {1: tf.uint8, 2: tf.uint16, 4: tf.int32}


def part(data: tf.Tensor, start: tf.Tensor | int, length: tf.Tensor | int = -1) -> tf.Tensor:
    """Like `data[start : start + length]`, which is short or empty past the end. A negative length takes the rest."""
    if not (isinstance(start, int) and start == 0):
        start = tf.minimum(start, tf.strings.length(data))
    return tf.raw_ops.Substr(input=data, pos=start, len=length)


def number(data: tf.Tensor, start: tf.Tensor | int, length: int, little_endian: bool = False) -> tf.Tensor:
    """An unsigned number as int32. It is held to 2^30, so that a sum of two offsets cannot overflow."""
    digits = tf.io.decode_raw(part(data, start, length), _TYPES[length], little_endian, fixed_length=length)
    value = tf.cast(tf.reshape(digits, ()), tf.int32)
    return value if length < 4 else tf.where(value < 0, 2**30, tf.minimum(value, 2**30))


def require(condition: tf.Tensor, refusal: str, value: tf.Tensor) -> tf.Tensor:
    """`value`, which nothing can use before the condition is checked. If it fails, so does the request."""
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[tf.constant(refusal)])]):
        return tf.identity(value)
