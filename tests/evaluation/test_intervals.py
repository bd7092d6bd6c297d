import numpy as np
import pytest
from scipy import stats

from benchmarks.coverage import SCENARIOS, Population, covers
from da_keras.evaluation.intervals import Sample, difference, ratio


@pytest.mark.parametrize(("right", "count"), [(0, 1), (1, 1), (0, 50), (31, 50), (50, 50), (990, 1000)])
def test_with_equal_weights_it_is_clopper_and_pearsons(right, count):
    hits, scenes = np.arange(count) < right, np.arange(count)
    expected = (right / count, *stats.binomtest(right, count).proportion_ci())
    assert ratio(hits, np.ones(count, bool)) == pytest.approx(expected)
    assert ratio(hits, np.ones(count, bool), scenes, np.full(count, 7.5)) == pytest.approx(expected)
    assert ratio(hits.repeat(8), np.ones(8 * count, bool), scenes.repeat(8)) == pytest.approx(expected)


def test_nothing_observed_gives_no_value():
    none = Sample.simple(np.array([]), np.array([]))
    answers = np.zeros(3, int)
    for estimate in (none.accuracy(answers), none.recall(answers, 0), ratio(answers, answers)):
        assert np.isnan(estimate.value) and estimate[1:] == (0, 1)
    assert none.gain(answers, answers)[1:] == (-1, 1) and none.measured(answers) is None


def test_the_paired_interval_is_agresti_and_mins():
    first, second = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [30, 12, 3, 5], axis=1)
    centre, margin = 9 / 52, stats.norm.ppf(0.975) * np.sqrt(16 - 9**2 / 52) / 52
    expected = pytest.approx((9 / 50, centre - margin, centre + margin))
    assert difference(first, second) == expected
    assert difference(first.repeat(4), second.repeat(4), np.arange(50).repeat(4)) == expected


def test_a_skipped_row_counts_against_each_bound():
    sample = Sample.simple(np.arange(10), np.array([0, 0, 0, 0, 1, 1, 1, -1, -1, -1]))
    answers = np.array([0, 0, 0, 1, 1, 1, 0, 0, 1, 1])

    def bounds(value, low, high):
        return pytest.approx(
            (value, stats.binomtest(*low).proportion_ci()[0], stats.binomtest(*high).proportion_ci()[1])
        )

    assert sample.accuracy(answers) == bounds(5 / 7, (5, 10), (8, 10))
    assert sample.precision(answers, 0) == bounds(3 / 4, (3, 5), (4, 5))
    assert sample.recall(answers, 0) == bounds(3 / 4, (3, 6), (4, 5))
    known = Sample.simple(np.arange(7), sample.labels[:7]).gain(answers, 1 - answers)
    gain = sample.gain(answers, 1 - answers)
    assert gain.value == known.value and gain.low < known.low and gain.high > known.high


def test_a_thinly_sampled_stratum_may_hide_misses():
    """The recall is 0.7. What is found lies in a stratum that is labelled whole; a tenth of the rest is labelled."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        found, missed = rng.poisson(28), rng.poisson(1.2)
        wanted, weights = np.arange(found + 200) < found + missed, np.repeat([1.0, 10.0], [found, 200])
        _, low, high = ratio(weights == 1, wanted, weights=weights)
        covered.append(low <= 0.7 <= high)
    assert np.mean(covered) >= 0.95


def test_bursts_of_uneven_length_that_are_partly_right():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        scenes = np.repeat(np.arange(30), rng.geometric(0.1, 30))
        right = rng.random(len(scenes)) < rng.beta(0.8, 0.2, 30)[scenes]
        _, low, high = ratio(right, np.ones(len(right), bool), scenes)
        covered.append(low <= 0.8 <= high)
    assert np.mean(covered) >= 0.95


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_spot_checks_interval_covers_the_accuracy_on_new_scenes(scenario):
    found = [covers(Population.made_up(0.6 + seed % 4 / 8, seed % 4), scenario, seed) for seed in range(100)]
    assert np.mean([is_covered for is_covered, _ in found]) >= 0.93
    assert np.median([width for _, width in found]) < 0.5
