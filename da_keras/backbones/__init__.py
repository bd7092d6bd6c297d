"""Pretrained networks: a file per architecture, presets as data, and weight loading.

They are made of Keras's own layers and `keras.ops` alone, so a saved classifier loads without this package.
"""

import os

NO_WEIGHTS = "none"
HUB_PREFIX = "hf:"
KERAS_SUFFIX = ".keras"
# Added to both variances in the statistics of an inner layer, which keeps their gradient finite.
LAYER_EPSILON = 1e-6


def anchored(name: str) -> str:
    """A backbone's name with the path in it, if any, made absolute."""
    if name.startswith(HUB_PREFIX):
        folder = os.path.expanduser(name.removeprefix(HUB_PREFIX))
        return HUB_PREFIX + os.path.abspath(folder) if os.path.isdir(folder) else name
    return os.path.abspath(os.path.expanduser(name)) if name.endswith(KERAS_SUFFIX) else name
