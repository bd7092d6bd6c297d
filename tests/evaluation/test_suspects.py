import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from da_keras.data.problem import NO_CLASS
from da_keras.evaluation import suspects
from tests import helpers


def find(x, labels, scenes=None):
    return suspects.find(x, (16, 8), labels, np.arange(len(x)) if scenes is None else scenes)


def test_the_closed_form_equals_refitting_without_each_scene():
    rng = np.random.default_rng(0)
    scenes = rng.permutation(np.repeat(np.arange(6), (1, 1, 2, 3, 5, 12)))
    x, y, weights = rng.normal(size=(24, 6)), rng.normal(size=(24, 3)), rng.uniform(0.5, 2, 24)
    ridge, folds = Ridge(suspects._RIDGE, fit_intercept=False), LeaveOneGroupOut().split(x, groups=scenes)
    expected = cross_val_predict(ridge, x, y, cv=folds, params={"sample_weight": weights})
    np.testing.assert_allclose(suspects.out_of_fold(x, y, weights, scenes), expected, atol=1e-9)


def test_planted_labels_are_the_suspects_and_their_true_classes_are_suggested():
    x, truth = helpers.clusters(0)[:2]
    assert find(x, truth) == []
    labels, planted = truth.copy(), [3, 20, 41, 77, 90, 118]
    labels[planted], labels[0] = (truth[planted] + 1) % 4, NO_CLASS
    assert sorted(find(x, labels)) == [(row, truth[row]) for row in planted]


def test_copies_do_not_vouch_for_each_other():
    x, truth = helpers.clusters(0, per_class=8)[:2]
    rows = np.append(np.arange(32), [0] * 19)
    labels = np.where(rows == 0, (truth[0] + 1) % 4, truth[rows])
    assert 0 not in dict(find(x[rows], labels))
    assert sorted(find(x[rows], labels, rows)) == [(row, truth[0]) for row in np.flatnonzero(rows == 0)]


def test_a_rare_class_is_not_suspect_for_being_rare():
    x, labels = helpers.clusters(0, target_counts=(300, 300, 4, 1))[2:]
    assert find(x, labels) == [] and find(x[:0], labels[:0]) == []
