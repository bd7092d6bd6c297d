"""Seeds the making of Keras layers, and leaves the host program's random numbers as they were."""

import contextlib
import random
from collections.abc import Iterator


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Keras gives each initialiser and dropout layer a seed from Python's generator, when the layer is made."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)
