"""The precisions that the machine computes in."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf


@contextlib.contextmanager
def true_float32() -> Iterator[None]:
    """Turns off TF32, which recent GPUs use by default and which rounds each factor to 10 bits."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


def on_gpus() -> str:
    """The quickest Keras policy that every visible GPU computes in."""
    gpus = tf.config.get_visible_devices("GPU")
    capability = min(tf.config.experimental.get_device_details(g).get("compute_capability", (0, 0)) for g in gpus)
    return "mixed_bfloat16" if capability >= (8, 0) else "mixed_float16" if capability >= (7, 0) else "float32"
