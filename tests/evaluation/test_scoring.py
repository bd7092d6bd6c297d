import numpy as np
import pytest
from scipy import stats

from da_keras.evaluation import scoring


def test_scores_of_a_worked_example():
    truth, predicted = np.array([0, 0, 0, 0, 2]), np.array([0, 0, 0, 1, 1])
    found = scoring.score(truth, predicted, np.array([0.9, 0.9, 0.9, 0.9, 0.5]))
    expected = {"images": 5, "accuracy": 60, "mean_class_accuracy": 37.5, "accuracy_at_80_coverage": 75}
    assert found == pytest.approx({**expected, "calibration_error": 0.8 * 15 + 0.2 * 50})


def test_open_set_scores_of_a_worked_example():
    truth, predicted = np.array([0, 0, 0, 0, 1, 2, 2, 2, 2]), np.array([0, 0, 2, 1, 1, 2, 0, 0, 1])
    found = scoring.score(truth, predicted, np.ones(9), unknown=2)
    expected = {"unknown_images": 4, "known_class_accuracy": 75, "unknown_caught": 25, "h_score": 37.5}
    assert {key: found[key] for key in expected} == expected
    assert scoring.score(truth[5:], predicted[5:], np.ones(4), unknown=2)["h_score"] is None


@pytest.mark.parametrize("right", [0, 1, 37, 50])
def test_the_accuracys_interval_is_scipys(right):
    low, high = stats.binomtest(right, 50).proportion_ci()
    assert scoring.measure(np.arange(50) < right)["interval"] == pytest.approx([100 * low, 100 * high])


@pytest.mark.parametrize("checked", [10, 50])
def test_a_spot_checks_interval_covers_any_accuracy(checked):
    intervals = np.array([scoring.measure(np.arange(checked) < right)["interval"] for right in range(checked + 1)])
    rng = np.random.default_rng(0)
    for right in range(601):
        low, high = intervals[rng.hypergeometric(right, 600 - right, checked, 2000)].T
        assert np.mean((low <= right / 6) & (right / 6 <= high)) >= 0.93


@pytest.mark.parametrize(("won", "lost"), [(0.1, 0.02), (0.05, 0.05), (0.3, 0.1)])
def test_the_interval_covers_the_true_gain_on_fifty_images(won, lost):
    cells = np.random.default_rng(0).choice(3, (2000, 50), p=[won, lost, 1 - won - lost])
    intervals = np.array([scoring.compare(cell != 1, cell != 0)["interval"] for cell in cells])
    assert 0.93 <= np.mean((intervals[:, 0] <= 100 * (won - lost)) & (100 * (won - lost) <= intervals[:, 1])) <= 0.99


@pytest.mark.parametrize(("won", "lost", "outcome"), [(12, 1, "better"), (1, 12, "worse"), (3, 1, "cannot tell")])
def test_outcomes(won, lost, outcome):
    assert scoring.compare(np.arange(50) >= lost, np.arange(50) < 50 - won)["outcome"] == outcome
