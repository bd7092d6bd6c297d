"""What a preset's network is, as a value for cache keys."""

import functools
import json
import re
from collections.abc import Callable

import keras

from da_keras import files
from da_keras.backbones.transformer import Transformer

_STRING = r'"(?:[^"\\]|\\.)*"'


@functools.cache
def describe(build: Callable[[keras.KerasTensor], keras.KerasTensor], size: int) -> str:
    """A transformer is known by its fields. A function is built, and known by its layers and their wiring."""
    if isinstance(build, Transformer):
        return repr(build)
    images = keras.Input((size, size, 3))
    config = json.dumps(keras.Model(images, build(images)).get_config())
    # Keras numbers unnamed layers by how many the process has made.
    names = {name: str(i) for i, name in enumerate(dict.fromkeys(re.findall(f'"name": ({_STRING})', config)))}
    return files.fingerprint(re.sub(_STRING, lambda match: names.get(match[0], match[0]), config))
