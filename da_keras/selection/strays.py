"""Finds pictures from the target's camera that a user has put among the source's.

As source images they would teach that the camera's look means their few classes. As labels they help.
"""

import numpy as np
from sklearn.linear_model import RidgeCV

from da_keras.data.sampling import sample
from da_keras.selection import likeness

# A few strays do a larger source no harm.
_MAX_SOURCE_ROWS = 5000
_TARGET_ROWS = 2000
_LEAST_TARGET_ROWS = 20
_FRINGE = 0.15


def find(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Whether each source row is a stray. None is, unless the two places are told apart with a clear gap."""
    none = np.zeros(len(source), bool)
    if len(source) > _MAX_SOURCE_ROWS or len(target) < _LEAST_TARGET_ROWS:
        return none
    points = likeness.points(np.concatenate([source, target[sample(len(target), _TARGET_ROWS)]]))
    is_target = np.arange(len(points)) >= len(source)
    model = RidgeCV([1.0], scoring="neg_mean_squared_error", store_cv_results=True).fit(points, is_target * 1.0)
    scores = model.cv_results_[:, 0]  # Each from the other rows.
    theirs, ours = scores[is_target], scores[~is_target]
    strays = ours > np.quantile(theirs, 0.02)
    # The tail of a source that merely resembles the target has more rows just short of the line than beyond it,
    # or else it reaches only the target's fringe.
    between = ~strays & (ours > (np.median(ours) + np.median(theirs)) / 2)
    stand_out = 2 * between.sum() < strays.sum() < len(source) / 2
    return strays if stand_out and np.median(ours[strays]) > np.quantile(theirs, _FRINGE) else none
