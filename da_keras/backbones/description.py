"""What a network is, as a value for cache keys."""

import functools
import json
import re
from collections.abc import Callable

import keras

from da_keras import files
from da_keras.backbones.seeding import seeded

_STRING = r'"(?:[^"\\]|\\.)*"'


def of_model(model: keras.Model) -> str:
    """A hash of its layers and their wiring."""
    config = json.dumps(model.get_config(), default=str)
    # Keras numbers unnamed layers by how many the process has made.
    names = {name: str(i) for i, name in enumerate(dict.fromkeys(re.findall(f'"name": ({_STRING})', config)))}
    return files.fingerprint(re.sub(_STRING, lambda match: names.get(match[0], match[0]), config))


@functools.cache
@seeded(0)
def of_function(build: Callable[[keras.KerasTensor], keras.KerasTensor], size: int) -> str:
    images = keras.Input((size, size, 3))
    return of_model(keras.Model(images, build(images)))
