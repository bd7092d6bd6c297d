import numpy as np
import pytest
from scipy import stats

from da_keras.annotation import spot_check
from da_keras.annotation.asking import Asking
from da_keras.annotation.log import MEASURE, TEACH, Log
from da_keras.evaluation.guarantees import Promise
from tests.annotation.bench import CLASSES, unseen


def draw(log, images, scenes=None, seed=0, **settings):
    return spot_check.draw(log, images, np.arange(len(images)) if scenes is None else scenes, CLASSES, seed, **settings)


def answer(log, images, rows, truth=None):
    for row in rows:
        log.answer(images[row], "mug" if truth is None else CLASSES.names[truth[row]])


@pytest.mark.parametrize(("count", "size"), [(0, 0), (1, 0), (2, 0), (3, 1), (45, 15), (400, 50)])
def test_it_holds_fifty_scenes_or_a_third(count, size):
    images, log = unseen(count), Log()
    check = draw(log, images)
    assert len(check.rows) == len(check.open) == len(log.asked) == size and not len(check.sample.rows)
    answer(log, images, check.rows)
    assert draw(log, images).sample.rows.tolist() == check.rows.tolist()


def test_a_long_burst_is_no_likelier_than_a_single_image():
    scenes = np.repeat(np.arange(12), [1, 2, 5, 30] * 3)
    drawn = [scenes[draw(Log(), unseen(len(scenes)), scenes, seed).rows] for seed in range(300)]
    assert all(len(set(each)) == 4 for each in drawn)
    assert stats.chisquare(np.bincount(np.concatenate(drawn))).pvalue > 0.01


def test_the_draw_does_not_depend_on_names_or_order():
    images = unseen(200)
    first, second = draw(Log(), images).rows, draw(Log(), images[::-1]).rows
    assert first.tolist() == (199 - second).tolist() != (199 - draw(Log(), images[::-1], seed=1).rows).tolist()


def test_a_scene_that_taught_never_measures():
    images, scenes, log = unseen(600), np.arange(600) // 3, Log()
    answer(log, images, range(0, 300, 3))
    check = draw(log, images, scenes, learnt=np.arange(300, 330))
    assert len(check.rows) == 50 and check.rows.min() >= 330
    assert set(scenes[check.rows]) <= set(scenes[check.reserved]) and len(check.reserved) == 3 * 66
    answer(log, images, check.rows)
    twin = next(row for row in np.flatnonzero(scenes == scenes[check.rows[7]]) if row != check.rows[7])
    answer(log, images, [twin])
    later = draw(log, images, scenes, learnt=np.arange(300, 330))
    assert np.flatnonzero(later.sample.skipped).tolist() == [7] and len(later.open) == 1


def test_one_more_image_keeps_the_measurement_and_many_more_ask_for_their_share():
    images, log = unseen(600), Log()
    answer(log, images, draw(log, images[:300]).rows)
    assert all(draw(log, images[:count]).sample.labelled >= 48 for count in range(301, 306))
    grown = draw(log, images)
    assert 15 < len(grown.open) < 35 and grown.open.min() >= 300 and grown.sample.labelled < 20
    answer(log, images, grown.open)
    assert draw(log, images).sample.rows[:50].tolist() == draw(Log(), images).rows.tolist()
    shrunk = draw(log, images[::2])
    assert 15 < shrunk.sample.labelled < 40 and not shrunk.sample.skipped.any()


def test_the_draw_of_an_earlier_release_stays_a_sample():
    images, log = unseen(330), Log()
    old = np.random.default_rng(0).permutation(300)[:50]
    log.ask([images[row] for row in old], MEASURE, spot_check.EARLIER_RELEASE)
    answer(log, images, old[10:])
    check = draw(log, images[:300])
    assert set(check.sample.rows) == set(old[10:]) and set(check.open) == set(old[:10])
    answer(log, images, check.open)
    assert draw(log, images).open.min() >= 300


def test_a_question_that_teaches_is_drawn_only_for_a_guarantee():
    images, log = unseen(150), Log()
    drawn = draw(log, images).rows
    log.ask(images, TEACH)
    rest = [image for row, image in enumerate(images) if row not in drawn[:10]]
    assert len(draw(log, rest).rows) == 40
    check = draw(log, images, size=1000)
    assert len(check.rows) == check.available == 100 and all(
        log.role(images[row].digest) == MEASURE for row in check.rows
    )


def rare_class(seed, count=1500):
    """Class 0 is 3% of the images, and the model misses about a quarter of it."""
    rng = np.random.default_rng(seed)
    truth = (rng.random(count) > 0.03).astype(int)
    scores = 1 / (1 + np.exp(-3 * rng.normal(np.where(truth, -3, 0.7))))
    return truth, np.stack([scores, 1 - scores, 0 * scores], axis=1)


def test_a_rare_class_gets_a_stratum_whose_weights_undo_it():
    images, priors, found = unseen(1500), [], []
    for seed in range(30):
        (truth, probabilities), log = rare_class(seed), Log()
        settings = {"seed": seed, "size": 100, "probabilities": probabilities, "watched": [0]}
        answer(log, images, draw(log, images, **settings).rows, truth)
        sample = draw(log, images, **settings).sample
        assert sample.uniform.sum() >= 100 and sample.weights.sum() == pytest.approx(1500)
        found.append(np.sum(sample.labels == 0))
        priors.append(np.average(sample.labels == 0, weights=sample.weights) - np.mean(truth == 0))
    assert np.mean(found) > 12 and abs(np.mean(priors)) < 0.004


@pytest.mark.parametrize(("promise", "most"), [(Promise(0.1), 100), (Promise(None, {0: 0.8}), 1000)])
def test_the_spot_check_grows_until_the_promise_is_proven(promise, most):
    (truth, probabilities), images, log = rare_class(0), unseen(1500), Log()
    asking = Asking(log, images, np.arange(1500), CLASSES, seed=0)
    check, guarantee = asking.check(promise, probabilities)
    assert guarantee.more_labels == len(check.rows) > 50 and guarantee.review(probabilities).all()
    for _ in range(3):
        answer(log, images, check.open, truth)
        check, guarantee = asking.check(promise, probabilities)
    assert guarantee.proven and guarantee.answered > 0.8 and guarantee.labels <= most and not len(check.open)


def test_a_target_that_is_too_small_for_a_promise_says_so():
    asking = Asking(Log(), unseen(90), np.arange(90), CLASSES, seed=0)
    _, guarantee = asking.check(Promise(0.05), rare_class(0, 90)[1])
    assert (guarantee.size, guarantee.more_labels, guarantee.more_scenes) == (200, 60, 140)


def test_new_images_suspend_a_promise_until_their_share_is_labelled():
    (truth, probabilities), images, log = rare_class(0), unseen(1500), Log()

    def check(count):
        return Asking(log, images[:count], np.arange(count), CLASSES, 0).check(Promise(0.1), probabilities[:count])

    answer(log, images, check(1300)[0].open, truth)
    assert check(1300)[1].proven
    grown, guarantee = check(1500)
    assert not guarantee.proven and 5 < guarantee.more_labels == len(grown.open) < 25 and grown.open.min() >= 1300
    answer(log, images, grown.open, truth)
    assert check(1500)[1].proven
