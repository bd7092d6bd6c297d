import numpy as np
import pytest

from da_keras.evaluation import scoring


def test_scores_of_a_worked_example():
    truth, predicted = np.array([0, 0, 0, 0, 2]), np.array([0, 0, 0, 1, 1])
    found = scoring.score(truth, predicted, np.array([0.9, 0.9, 0.9, 0.9, 0.5]))
    expected = {"images": 5, "accuracy": 60, "mean_class_accuracy": 37.5, "accuracy_at_80_coverage": 75}
    assert found == pytest.approx({**expected, "calibration_error": 0.8 * 15 + 0.2 * 50})


@pytest.mark.parametrize(("won", "lost"), [(0.1, 0.02), (0.05, 0.05), (0.3, 0.1)])
def test_the_interval_covers_the_true_gain_on_fifty_images(won, lost):
    cells = np.random.default_rng(0).choice(3, (2000, 50), p=[won, lost, 1 - won - lost])
    intervals = np.array([scoring.compare(cell != 1, cell != 0)["interval"] for cell in cells])
    assert 0.93 <= np.mean((intervals[:, 0] <= 100 * (won - lost)) & (100 * (won - lost) <= intervals[:, 1])) <= 0.99


@pytest.mark.parametrize(("won", "lost", "outcome"), [(12, 1, "better"), (1, 12, "worse"), (3, 1, "cannot tell")])
def test_outcomes(won, lost, outcome):
    assert scoring.compare(np.arange(50) >= lost, np.arange(50) < 50 - won)["outcome"] == outcome
