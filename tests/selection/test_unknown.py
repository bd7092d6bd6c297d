import dataclasses

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score

from da_keras.data import probes
from da_keras.data.problem import NO_CLASS
from da_keras.selection import claims, grouping, novelty
from da_keras.selection.decision import decide
from da_keras.selection.geometry import unit
from da_keras.selection.study import study
from tests import helpers

WIDTH = 48


def problem(classes=9, known=6, seed=0, **settings):
    """What a source with the first `known` classes shows, and the target's truth with `known` for all others."""
    xs, ys, xt, yt = helpers.clusters(seed, classes, **{"width": WIDTH, "shift": 0.6, **settings})
    xs, ys = xs[ys < known], ys[ys < known]
    head = LogisticRegression().fit(xs, ys)
    return helpers.observations(xs, ys, xt, head.decision_function(xt).astype("f")), np.minimum(yt, known), head


def with_rows(seen, head, features):
    """The same, with more target images after the others."""
    target = np.concatenate([seen.target, features]).astype("f")
    logits = head.decision_function(target).astype("f")
    return helpers.observations(seen.source, seen.labels, target, logits, blanks=seen.blanks)


def answers(decision, head, features):
    return decision.probabilities(features, head.decision_function(features)).argmax(axis=1)


@pytest.mark.parametrize("seed", range(3))
def test_classes_that_the_source_lacks_are_unknown_whether_seen_in_training_or_not(seed):
    seen, truth, head = problem(seed=seed, per_class=60)
    half = seen.of_target(np.arange(0, len(truth), 2))
    found = study(half, True)
    assert np.mean(found.known == (truth[::2] < 6)) > 0.97
    np.testing.assert_allclose(found.beliefs.sum(axis=1), np.ones(len(half.target)), atol=1e-4)
    assert np.mean(answers(decide(half, found, 6), head, seen.target[1::2]) == truth[1::2]) > 0.95
    assert study(half, False).known.all()


@pytest.mark.parametrize(
    "counts", [None, [300, 10, 10, 10, 10, 10], [60, 60, 0, 0, 0, 0], [80, 0, 0, 0, 0, 0], [64, 32, 16, 8, 4, 2]]
)
def test_nothing_is_unknown_when_every_image_has_a_class(counts):
    seen, _, head = problem(classes=6, target_counts=counts)
    found = study(seen, True)
    assert found.known.all()
    assert (answers(decide(seen, found, 6), head, np.concatenate([seen.target, seen.source])) < 6).all()


@pytest.mark.parametrize("seed", range(3))
def test_one_image_a_class_claims_the_kinds_of_its_class_that_it_does_not_show(seed):
    rng = np.random.default_rng(seed)
    kinds = rng.normal(size=(6, 1, WIDTH)) + 0.5 * rng.normal(size=(6, 4, WIDTH))
    xt = (np.repeat(kinds.reshape(-1, WIDTH), 20, axis=0) + 0.5 * rng.normal(size=(480, WIDTH))).astype("f")
    xs = (kinds[:, 0] + 0.5 * rng.normal(size=(6, WIDTH))).astype("f")
    assert study(helpers.observations(xs, np.arange(6), xt, xt @ xs.T / 10), True).known.mean() > 0.95


def test_names_that_fit_the_source_claim_images_and_shuffled_ones_do_not():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(6, 1, WIDTH))
    kinds = centres + 0.7 * rng.normal(size=(6, 4, WIDTH))
    xt = (np.repeat(kinds.reshape(-1, WIDTH), 20, axis=0) + 0.5 * rng.normal(size=(480, WIDTH))).astype("f")
    xs = (kinds[:, 0] + 1.5 * rng.normal(size=(6, WIDTH))).astype("f")

    def lost(names):
        return np.mean(claims.unclaimed(helpers.observations(xs, np.arange(6), xt, xt @ xs.T / 10, names=names)))

    names = unit(centres[:, 0]).astype("f")
    assert lost(names) < 0.05 < 0.3 < lost(None) == lost(np.roll(names, 1, axis=0))


@pytest.mark.parametrize(("more", "lost"), [(0, 0), (20, 20)])
def test_with_two_classes_an_odd_group_is_unknown_only_if_its_class_is_full_without_it(more, lost):
    seen, truth, _ = problem(classes=3, known=3, target_counts=[20 + more, 40, 20])
    odd, pair = truth == 2, seen.labels < 2
    logits = 5 * np.eye(2, dtype="f")[np.where(odd, 0, truth)]
    weak = claims.unclaimed(helpers.observations(seen.source[pair], seen.labels[pair], seen.target, logits))
    assert weak[odd].sum() == weak.sum() == lost


def test_a_large_class_that_has_changed_much_still_claims_its_images():
    seen, truth, head = problem(classes=6, target_counts=[150, 20, 20, 20, 20, 20])
    middle, own = seen.target[truth > 0].mean(axis=0), seen.target[truth == 0].mean(axis=0)
    change = 0.6 * (middle - own) + np.random.default_rng(0).normal(size=(150, WIDTH))
    moved = with_rows(seen.of_target(truth > 0), head, seen.target[truth == 0] + change)
    assert study(moved, True).known.all()


def test_a_camera_that_is_further_from_the_source_is_not_unknown():
    seen, _, head = problem(classes=6, shift=0.1)
    seen = dataclasses.replace(seen, source=seen.source + 3, target=seen.target + 3)
    both = with_rows(seen, head, seen.target[:42] + 6 * np.random.default_rng(0).normal(size=WIDTH))
    assert not study(both, True).known.all()
    assert study(dataclasses.replace(both, cameras=(np.arange(222) >= 180).astype(int)), True).known.all()


def test_what_is_far_from_everything_is_unknown():
    seen, _, head = problem(classes=6, shift=0.3)
    seen = dataclasses.replace(seen, source=seen.source + 3, target=seen.target + 3)
    foreign = np.random.default_rng(1).normal(size=(50, WIDTH))
    assert (answers(decide(seen, study(seen, True), 6), head, foreign) == 6).all()
    assert np.flatnonzero(~study(with_rows(seen, head, foreign[:2]), True).known).tolist() == [180, 181]
    assert set(
        np.argsort(novelty.likeness(seen.source, with_rows(seen, head, foreign[:2]).target, seen.labels))[:2]
    ) == {180, 181}


@pytest.mark.parametrize("count", [0, 3, 400])
def test_blank_frames_are_unknown_however_near_or_many(count):
    seen, truth, head = problem(classes=6)
    blank = 0.6 * seen.target[truth == 0].mean(axis=0) + 0.75 * np.random.default_rng(2).normal(size=WIDTH)
    seen = with_rows(dataclasses.replace(seen, blanks=blank[None].astype("f")), head, np.tile(blank, (count, 1)))
    found = study(seen, True)
    assert found.known.tolist() == [True] * 180 + [False] * count
    assert answers(decide(seen, found, 6), head, np.vstack([seen.target[:180], blank + 0.05])).tolist() == [*truth, 6]


def test_a_class_that_looks_blank_keeps_its_images():
    seen, truth, head = problem(classes=6, shift=0.1)
    seen = dataclasses.replace(seen, blanks=seen.source[:1])
    found = answers(decide(seen, study(seen, True), 6), head, np.vstack([seen.source, seen.target]))
    np.testing.assert_array_equal(found, np.append(seen.labels, truth))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("target", ["one", "copies", "zeros", "blank"])
def test_the_smallest_problems_keep_their_answers(target):
    source, blanks = np.eye(3, 5, dtype="f"), np.eye(5, dtype="f")[4:]
    rows = {"one": source[:1], "copies": source[[0] * 50], "zeros": np.zeros((50, 5), "f"), "blank": blanks}[target]
    seen = helpers.observations(source, np.arange(3), rows, rows[:, :3], blanks=blanks)
    found = study(seen, True)
    p = decide(seen, found, 3).probabilities(np.vstack([rows, source]), np.vstack([seen.logits, source[:, :3]]))
    assert found.known.all()
    assert p.argmax(axis=1).tolist() == [0] * len(rows) + [0, 1, 2]


def test_doubt_between_classes_is_not_unknown():
    seen, _, _ = problem(classes=6)
    p = decide(seen, study(seen, True), 6).probabilities(seen.target, 0 * seen.logits)
    assert (p.argmax(axis=1) < 6).all()


def test_a_source_class_can_be_the_unknown_one():
    seen, truth, head = problem()
    decision = decide(seen, study(seen, True), 2)
    assert decision.probabilities(seen.target, seen.logits).shape[1] == 6
    assert np.mean(answers(decision, head, seen.target) == np.where(truth == 6, 2, truth)) > 0.97


def test_the_users_word_sets_the_border():
    seen, truth, head = problem(classes=6)
    found, given = study(seen, True), seen.given.copy()
    given[row := np.argmax(truth == 1)] = NO_CLASS
    given[other := np.argmax(truth == 4)] = NO_CLASS
    decision = decide(dataclasses.replace(seen, given=given), dataclasses.replace(found, known=given != NO_CLASS), 6)
    assert np.flatnonzero(answers(decision, head, seen.target) == 6).tolist() == sorted([row, other])


def test_the_border_is_small_and_holds_no_single_image():
    seen, _, _ = problem(per_class=200)
    border = decide(seen, study(seen, True), 6).boundary
    prototypes, images = np.vstack([border.inner, border.outer]) + border.centre, np.vstack([seen.source, seen.target])
    assert len(prototypes) <= 120
    assert (np.linalg.norm(prototypes, axis=1) < 0.99).all()  # That of an image is 1.
    assert len(images) > 20 * len(prototypes)


def test_groups_are_the_clusters_largest_first():
    _, _, features, truth = helpers.clusters(0, 3, target_counts=[10, 30, 20])
    found = grouping.groups(features, 3)
    assert [len(rows) for rows in found] == [30, 20, 10]
    assert adjusted_rand_score(truth[np.concatenate(found)], np.repeat(range(3), [30, 20, 10])) == 1
    assert [[rows.tolist() for rows in grouping.groups(features[:n], 3)] for n in (0, 1)] == [[], [[0]]]


def test_the_probes_are_few_and_include_flat_and_noisy_pictures():
    deviations = [entry.pixels().std(axis=(0, 1)).max() for entry in probes.blanks()]
    assert len(deviations) <= 16
    assert min(deviations) == 0 and max(deviations) > 60
