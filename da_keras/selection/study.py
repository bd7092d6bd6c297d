"""Studies the target without its labels."""

import numpy as np

from da_keras.data.sampling import sample
from da_keras.selection import choice
from da_keras.selection.observations import Observations, Study

MAX_TARGET_ROWS = 20_000


def study(seen: Observations, find_unknown: bool = False) -> Study:
    """`seen.logits` are the baseline's."""
    rows = sample(len(seen.target), MAX_TARGET_ROWS, seen.seed)
    found = choice.infer(seen.of_target(rows))
    return Study(rows, found.beliefs, np.ones(len(rows), bool), found.adapt, found.record)
