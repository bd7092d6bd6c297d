import dataclasses
import json

import numpy as np
import pytest
import scipy.stats
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from da_keras.selection import calibration, names
from da_keras.selection.decision import decide
from da_keras.selection.geometry import class_means, unit
from da_keras.selection.observations import Study
from tests import helpers


def source_only(offset=0.0, **settings):
    """An unadapted classifier, whose target is moved by `offset` toward the first class, and its accuracy."""
    xs, ys, xt, yt = helpers.clusters(0, **{"classes": 5, "per_class": 60, "shift": 0.2, **settings})
    head = LogisticRegression(C=0.05).fit(xs, ys)
    xt = (xt + offset * (xs[ys == 0].mean(axis=0) - xs.mean(axis=0))).astype("f")
    seen = helpers.observations(xs, ys, xt, head.decision_function(xt).astype("f"))
    study = Study(np.arange(len(xt)), head.predict_proba(xt), np.ones(len(xt), bool), False, {})
    return seen, study, 100 * head.score(xt, yt)


def confidence(decision, seen):
    return 100 * decision.probabilities(seen.target, seen.logits).max(axis=1).mean()


@pytest.mark.parametrize("unknown", [None, 5])
@pytest.mark.parametrize("spread", [0.6, 1.6])
def test_the_mean_confidence_is_near_the_accuracy(spread, unknown):
    seen, study, accuracy = source_only(spread=spread)
    decision = decide(seen, study, unknown)
    record = json.loads(json.dumps(decision.record))
    assert confidence(decision, seen) == pytest.approx(record["expected_accuracy"], abs=0.5)
    assert record["expected_accuracy"] == pytest.approx(accuracy, abs=8)
    assert record["expected_range"][0] <= min(accuracy, 99) <= record["expected_range"][1]
    assert record["alarms"] == []


def test_the_confidence_falls_when_the_whole_target_is_misread():
    seen, study, accuracy = source_only(offset=5)
    decision = decide(seen, study)
    assert accuracy < 25 and study.beliefs.max(axis=1).mean() > 0.99
    assert confidence(decision, seen) < accuracy + 15
    assert "100% of the images get the same answer." in decision.record["alarms"]
    np.testing.assert_array_equal(decision.probabilities(seen.target, seen.logits).argmax(1), seen.logits.argmax(1))


@pytest.mark.parametrize("counts", [[80, 0, 0, 0, 0], [200, 5, 5, 5, 5], [1, 0, 0, 0, 0], [1, 1, 1, 1, 1]])
def test_a_target_of_one_class_or_of_a_few_images_is_no_collapse(counts):
    seen, study, accuracy = source_only(target_counts=counts)
    record = decide(seen, study).record
    assert accuracy == 100 and record["expected_accuracy"] > 90 and not record["alarms"]


def test_starts_that_agree_vouch_for_a_source_of_one_image_a_class():
    xs, ys, xt, yt = helpers.clusters(0, 5, 100, shift=0.2, width=300, spread=2.5)
    first = np.unique(ys, return_index=True)[1]
    seen = helpers.observations(xs[first], ys[first], xt, 8 * np.eye(5, dtype="f")[yt])
    study = Study(np.arange(len(xt)), softmax(seen.logits, axis=1), np.ones(len(xt), bool), True, {})
    alone, agreed = (decide(seen, dataclasses.replace(study, record=r)).record for r in ({}, {"outcome": "agreed"}))
    assert np.ptp(agreed["expected_range"]) < np.ptp(alone["expected_range"])
    assert agreed["expected_accuracy"] > 95 and not agreed["alarms"]


def test_names_do_not_vouch_for_their_own_labels():
    xs, ys, xt, _ = helpers.clusters(0, 5, 60, shift=0)
    directions = unit(class_means(xs, ys) + 60)
    seen = helpers.observations(xs, ys, xt, names.logits(xt, directions), names=directions, stand_in=True)
    beliefs = softmax(seen.logits, axis=1)
    record = decide(seen, Study(np.arange(len(xt)), beliefs, np.ones(len(xt), bool), False, {})).record
    assert record["expected_accuracy"] < 100 * beliefs.max(axis=1).mean() + 10 < 80


def test_labels_that_the_beliefs_and_the_classes_deny_raise_an_alarm():
    seen, study, _ = source_only()
    record = decide(dataclasses.replace(seen, logits=np.roll(seen.logits, 1, axis=1)), study).record
    assert record["expected_accuracy"] < 10 and record["alarms"]


@pytest.mark.parametrize("unknown", [None, 1, 5])
def test_a_random_check_corrects_the_confidence_and_no_label(unknown):
    seen, study, _ = source_only(spread=1.6)
    before, after = decide(seen, study, unknown), decide(seen, study, unknown, measured=(20, 50))
    assert confidence(after, seen) == pytest.approx(40, abs=2)
    exact = scipy.stats.binomtest(20, 50).proportion_ci(0.9, "wilson")
    assert after.record["expected_range"] == pytest.approx(100 * np.array(exact), abs=2)
    assert after.record["alarms"] and "20 of 50" in after.record["basis"]
    x = np.concatenate([seen.target[:150], 3 + seen.target[150:]])
    np.testing.assert_array_equal(*(each.probabilities(x, seen.logits).argmax(axis=1) for each in (before, after)))


def test_a_check_that_agrees_narrows_the_range_and_a_tiny_one_changes_little():
    seen, study, _ = source_only(spread=1.6)
    before, after, tiny = (decide(seen, study, measured=check).record for check in (None, (46, 50), (1, 1)))
    assert np.ptp(after["expected_range"]) < 0.7 * np.ptp(before["expected_range"])
    assert tiny["expected_accuracy"] == pytest.approx(before["expected_accuracy"], abs=1)


def test_labels_that_taught_outweigh_the_estimate_and_end_its_alarms():
    seen, study, _ = source_only(offset=5)
    seen = dataclasses.replace(seen, given=np.where(np.arange(300) < 50, 0, -1))
    record = decide(seen, dataclasses.replace(study, record={"accuracy_from_labels": 85})).record
    assert record["expected_accuracy"] == pytest.approx(85, abs=5) and not record["alarms"]


def test_a_student_takes_its_teachers_estimate():
    seen, study, _ = source_only()
    assert confidence(decide(seen, study, expected=70), seen) == pytest.approx(70, abs=0.1)


def test_the_temperature_sets_the_mean_confidence_where_it_can():
    logits = 20 * np.random.default_rng(0).normal(size=(300, 6))

    def reached(accuracy):
        return softmax(logits / calibration.temperature(lambda t: softmax(logits / t, 1), accuracy), 1).max(1).mean()

    assert reached(0.7) == pytest.approx(0.7, abs=1e-3)
    assert reached(0.01) < 0.25 and reached(1) > 0.999
