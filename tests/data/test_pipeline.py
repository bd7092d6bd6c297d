import numpy as np
import pytest
import tensorflow as tf

from da_keras import interleave
from da_keras.data import rows
from da_keras.data.augmentation import Augmentation
from da_keras.data.batches import Batches, Inputs
from tests import helpers


def test_interleave_fills_both_batches_and_drops_target_labels():
    source = tf.data.Dataset.from_tensor_slices((np.arange(10.0), np.arange(10)))
    target = tf.data.Dataset.from_tensor_slices((-np.arange(1.0, 4), np.arange(3)))
    for (xs, xt), ys in interleave(source, target, 4).take(6).as_numpy_iterator():
        assert xs.shape == xt.shape == (4,)
        assert (xs == ys).all()
        assert (xt < 0).all()
    _, ys, weights = next(iter(interleave(source.map(lambda x, y: (x, y, 2 * y)), target, 4)))
    np.testing.assert_array_equal(weights, 2 * ys)
    with pytest.raises(ValueError, match="target data set is empty"):
        interleave(source, target.take(0), 4)


def flat(batches, *arguments):
    return [tf.nest.flatten(batch) for batch in batches.dataset(*arguments).as_numpy_iterator()]


def test_every_pass_takes_every_row_once():
    batches = Batches(Inputs(np.arange(10.0)[:, None], np.arange(10), np.arange(3.0)[:, None]), size=4, seed=0)
    xs, xt, ys = (np.concatenate(parts).ravel() for parts in zip(*flat(batches, 0, 15), strict=True))
    assert (xs == ys).all()
    assert (np.sort(xs.reshape(-1, 10)) == np.arange(10)).all()
    assert (np.sort(xt.reshape(-1, 3)) == np.arange(3)).all()
    assert (xs[:10] != xs[10:20]).any()


def test_augmented_batches_depend_on_the_seed_and_the_step_alone():
    images = np.random.default_rng(0).integers(0, 256, (7, 12, 12, 3), np.uint8)
    batches = Batches(
        Inputs(images, np.arange(7), images[:1]), size=4, seed=3, augmentation=Augmentation(8, True, (0.8, 1.2), 0.1)
    )
    whole = flat(batches, 0, 5)
    np.testing.assert_equal(flat(batches, 3, 5), whole[3:])
    halves = zip(flat(batches, 0, 5, 2, [0]), flat(batches, 0, 5, 2, [1]), strict=True)
    np.testing.assert_equal([[np.concatenate(pair) for pair in zip(a, b, strict=True)] for a, b in halves], whole)
    assert len({crop.tobytes() for _, target, _ in whole for crop in target}) > 10


def seen_in_training(image, **settings):
    inputs = Inputs(image[None], np.zeros(1, "int32"), image[None])
    learner = helpers.learner_on(inputs.source, image_size=len(image), batch_size=100, **settings)
    return np.concatenate(flat(learner.batches(inputs), 0, 1)[0][:2]).astype(float)


def test_training_sees_a_mark_in_every_corner_at_several_scales():
    image = np.zeros((40, 40, 3), np.uint8)
    image[:2, :2], image[:2, -2:], image[-2:, :2], image[-2:, -2:] = 200, 200, 200, 200
    image[10:30, 10:30, 0] = 200
    seen = seen_in_training(image)
    assert seen[:, ::39, ::39].min() > 130
    widths = (seen[:, 20, :, 0] > 100).sum(axis=1)
    assert set(widths) == {16, 17, 18, 19, 20}
    assert (seen_in_training(image, augment=False) == image).all()


def test_colour_varies_mildly_and_keeps_its_hue():
    red, green, blue = seen_in_training(np.full((8, 8, 3), (180, 120, 60), np.uint8))[:, 0, 0].T
    assert green.min() >= 106 and green.max() <= 134 and np.ptp(green) > 15
    assert np.ptp((red - blue) / green) > 0.2
    np.testing.assert_allclose((green - blue) / (red - blue), 0.5, atol=0.02)


def test_rows_past_the_budget_come_from_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "MEMORY_BUDGET", 100)
    values = np.arange(600, dtype=np.float32).reshape(50, 12)
    stacked = rows.stack(iter(values), 50, tmp_path)
    assert isinstance(stacked, np.memmap)
    np.testing.assert_array_equal(stacked, values)
    assert not list(tmp_path.iterdir())
