import json

import numpy as np
import pytest

from benchmarks.coverage import Population, keeps
from da_keras import UserError
from da_keras.data.classes import Classes
from da_keras.evaluation.guarantees import Promise, certify
from da_keras.evaluation.intervals import Sample


def certified(promise, probabilities, labels):
    sample = Sample.simple(np.arange(len(labels)), labels)
    return certify(promise, probabilities, np.arange(len(probabilities)), sample)


def sure_of(answers, seed=0):
    top = np.random.default_rng(seed).uniform(0.6, 1, len(answers))
    return np.where(np.eye(2, dtype=bool)[answers], top[:, None], 1 - top[:, None])


def test_the_fewest_labels_follow_the_binomial_law():
    """0.9^29 is under 5%, and 0.9^28 is not."""
    truth = np.zeros(300, int)
    for promise in (Promise(0.1), Promise(None, {0: 0.9}), Promise(0.1, {0: 0.9})):
        short, enough = (certified(promise, sure_of(truth), truth[:count]) for count in (28, 29))
        assert not short.proven and short.answered == 0 and short.more_labels == short.size - 28 > 0
        assert enough.proven and enough.answered == 1 and enough.more_labels == 0
    assert certified(Promise(0.1), sure_of(truth), truth[:0]).more_labels == 100
    assert json.loads(json.dumps(enough.to_json()))["promise"] == {"max_error": 0.1, "min_recall": {"0": 0.9}}


def test_a_poor_model_is_not_asked_for_more_labels():
    truth = np.arange(300) % 2
    guarantee = certified(Promise(0.1), sure_of(truth * 0), truth[:100])
    assert (guarantee.proven, guarantee.answered, guarantee.more_labels) == (False, 0, 0)


def test_skipped_rows_cannot_help_a_promise():
    truth = np.arange(300) % 2
    labels = np.where(np.arange(100) % 5, truth[:100], -1)
    assert certified(Promise(0.1), sure_of(truth), truth[:100]).answered == 1
    assert not certified(Promise(0.1), sure_of(truth), labels).proven
    assert certified(Promise(None, {0: 0.9}), sure_of(truth), labels).answered < 0.7


@pytest.mark.parametrize("count", [50, 100, 400])
def test_a_model_just_short_of_the_promise_seldom_passes(count):
    """Its confidence says nothing, so every rule breaks the promise. No case is harder."""
    rng, probabilities = np.random.default_rng(count), sure_of(np.zeros(600, int))
    passed = [certified(Promise(0.1), probabilities, (rng.random(count) < 0.101) * 1).proven for _ in range(150)]
    assert np.mean(passed) <= 0.06


@pytest.mark.parametrize(
    ("promise", "labels", "answered"),
    [(Promise(0.1), 100, 0.8), (Promise(None, {0: 0.9}), 150, 0.7), (Promise(0.1, {0: 0.9, 1: 0.8}), 200, 0.7)],
)
def test_promises_hold_on_new_scenes_and_leave_most_answered(promise, labels, answered):
    population = Population.made_up(0.93, 0)
    found = [keeps(population, promise, labels, seed, bursts=seed % 2) for seed in range(80)]
    assert np.mean([not kept for kept, _ in found]) <= 0.05
    assert np.mean([share for _, share in found]) >= answered


def test_the_flags():
    classes = Classes(("Deep scratch", "ok"))
    assert Promise.of(5, {"deep_scratch": 95, "unknown": 50}, classes) == Promise(0.05, {0: 0.95, 2: 0.5})
    assert not Promise.of(None, {}, classes)
    with pytest.raises(UserError, match=r"'scratch' is not a class. The nearest is 'Deep scratch'"):
        Promise.of(None, {"scratch": 95}, classes)
    for error, recall in ((0, {}), (float("nan"), {}), (None, {"ok": 100})):
        with pytest.raises(UserError, match="above 0 and below 100"):
            Promise.of(error, recall, classes)
