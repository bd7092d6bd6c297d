import numpy as np
import pytest

from da_keras import experiment
from da_keras.backbones import extraction
from tests import helpers


@pytest.mark.parametrize("seed", range(3))
def test_rounded_features_change_no_label_and_few_are_read_again(monkeypatch, seed):
    xs, ys, exact, _ = helpers.clusters(seed, classes=10, spread=2.0, target_counts=[200] * 10)
    rounded = exact + np.random.default_rng(seed).normal(0, 0.04, exact.shape).astype("f")
    task = helpers.task_on(xs, ys, rounded, method="source_only", steps=30)
    read = []
    monkeypatch.setattr(extraction, "is_rounded", lambda backbone: True)
    monkeypatch.setattr(extraction, "exact_reader", lambda backbone: lambda rows: read.extend(rows) or exact[rows])
    _, before = experiment.solve(task)
    after = experiment.settle_close_calls(task, before, range(len(exact)))
    expected = task.baseline.outputs(exact).argmax(axis=1)
    assert np.sum(before.probabilities.argmax(axis=1) != expected) > 10
    assert np.sum(after.probabilities.argmax(axis=1) != expected) <= 1
    assert len(read) < len(exact) / 5
