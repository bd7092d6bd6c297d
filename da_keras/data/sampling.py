"""Random samples of rows. No array's order promises to be one."""

import numpy as np


def sample(count: int, most: int, seed: int = 0) -> np.ndarray:
    """At most `most` of the indices below `count`, drawn at random and then sorted."""
    return np.arange(count) if count <= most else np.sort(np.random.default_rng(seed).choice(count, most, False))
