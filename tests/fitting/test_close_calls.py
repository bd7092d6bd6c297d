import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from da_keras.fitting import close_calls
from tests import helpers


@pytest.mark.parametrize("seed", range(3))
def test_rounded_features_change_no_label_and_few_are_read_again(seed):
    xs, ys, exact, _ = helpers.clusters(seed, classes=10, spread=2.0, target_counts=[200] * 10)
    rounded = exact + np.random.default_rng(seed).normal(0, 0.04, exact.shape).astype("f")
    model = LogisticRegression().fit(xs, ys)
    assert np.sum(model.predict(rounded) != model.predict(exact)) > 10
    rows, features = close_calls.settle(rounded, model.predict_proba, lambda rows: exact[rows])
    rounded[rows] = features
    assert np.sum(model.predict(rounded) != model.predict(exact)) <= 1
    assert len(rows) < len(exact) / 5
