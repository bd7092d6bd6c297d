import numpy as np
import pytest

from da_keras.data.problem import NO_CLASS
from da_keras.evaluation import suspects
from tests import helpers


def find(x, labels, scenes=None):
    return suspects.find(x, (16, 8), labels, np.arange(len(x)) if scenes is None else scenes)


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


@pytest.mark.filterwarnings("error")
def test_a_source_with_one_or_two_pictures_of_each_class_has_no_suspect_and_no_warning():
    x = helpers.clusters(0)[0]
    assert find(np.tile(np.eye(24), (2, 1)), np.arange(48) % 24) == []
    assert find(x[:40], np.arange(40)) == [] and find(np.ones((2, 24)), np.arange(2)) == []
