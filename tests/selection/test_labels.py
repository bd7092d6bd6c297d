"""What is asked, what is learnt from the answers, and target images that were put in the source."""

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge

from da_keras.data.problem import NO_CLASS, NO_LABEL
from da_keras.selection import questions, strays, teaching
from da_keras.selection.observations import Study
from tests import helpers

NONE = np.zeros(0, int)


def revised(xt, prior, given, find_unknown=True):
    study = Study(np.arange(len(xt)), prior, np.ones(len(xt), bool), True, {})
    return teaching.revise(helpers.observations(xt, given, xt, prior, given=given), study, prior, find_unknown)


def first(labels, count):
    return np.where(np.arange(len(labels)) < count, labels, NO_LABEL)


def test_the_regression_and_its_left_out_scores_are_scikit_learns(monkeypatch):
    monkeypatch.setattr(teaching, "_SHARES", (0,))
    monkeypatch.setattr(teaching, "_RIDGES", (0.3,))
    _, _, x, y = helpers.clusters(0)
    kernel, wanted = x.astype(float) @ x[:20].T, np.eye(4)[y[:20]] - 0.25
    scores, left_out = teaching._regress(kernel, np.zeros((len(x), 4)), np.arange(20), y[:20])
    np.testing.assert_allclose(scores, KernelRidge(0.3).fit(x[:20], wanted).predict(x) + 0.25, atol=1e-3)
    np.testing.assert_allclose(left_out[:1], KernelRidge(0.3).fit(x[1:20], wanted[1:]).predict(x[:1]) + 0.25, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_labels_mend_collapsed_beliefs_and_leave_good_ones_for_other_classes(seed):
    _, _, x, y = helpers.clusters(seed)
    assert np.mean(revised(x, np.eye(4)[0 * y], first(y, 20)).beliefs.argmax(axis=1) == y) > 0.9
    _, _, x, y = helpers.clusters(seed, classes=20, per_class=10)
    assert np.mean(revised(x, np.eye(20)[y], first(y, 6)).beliefs.argmax(axis=1) == y) > 0.98


def test_a_wrong_label_is_named_and_does_not_spread():
    _, _, x, y = helpers.clusters(0)
    given = first(y, 30)
    given[3] = (y[3] + 1) % 4
    study = revised(x, np.eye(4)[y], given)
    assert study.record["doubtful"] == [{"row": 3, "given": given[3], "likely": y[3]}]
    assert list(np.flatnonzero(study.beliefs.argmax(axis=1) != y)) == [3]


def test_unknown_is_learnt_like_a_class():
    _, _, x, y = helpers.clusters(0)
    prior, given = np.eye(3)[y % 3], first(np.where(y == 3, NO_CLASS, y), 24)
    np.testing.assert_array_equal(revised(x, prior, given).known, y != 3)
    np.testing.assert_array_equal(revised(x, prior, given, find_unknown=False).known, given != NO_CLASS)


def test_questions_cover_every_group_and_none_comes_twice():
    _, _, x, y = helpers.clusters(0, classes=8)
    spot_check, confidence = questions.spot_check(len(x), 0), np.full(len(x), 0.5)
    rows = questions.most_useful(x, confidence, NONE, spot_check)
    assert len(set(rows) - set(spot_check)) == 100 and len(set(y[rows[:8]])) == 8
    later = questions.most_useful(x, confidence, rows[:4], spot_check)
    assert not set(later) & set(rows[:4]) and len(set(y[[*rows[:4], *later[:4]]])) == 8
    assert y[questions.most_useful(x, np.where(y == 5, 0.3, 0.99), NONE, NONE)[0]] == 5


@pytest.mark.parametrize(("shift", "moved"), [(1, 0), (1, 10), (0, 0), (0.15, 0)])
def test_strays(shift, moved):
    xs, _, xt, _ = helpers.clusters(0, shift=shift, per_class=60)
    found = strays.find(np.concatenate([xt[:moved], xs]), xt[moved:])
    assert found[:moved].sum() >= 0.9 * moved and not found[moved:].any()


@pytest.mark.parametrize("seed", range(3))
def test_a_source_that_reaches_the_fringe_of_the_target_has_no_strays(seed):
    rng = np.random.default_rng(seed)
    xs, xt = rng.normal(size=(2, 400, 24)).astype("f")
    xt[:, 0] += np.where(np.arange(400) < 20, 2, 8)
    assert not strays.find(xs, xt).any()
