import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from da_keras import DomainAdapter, interleave, losses
from da_keras.terms import MMD, paper_terms
from tests import helpers

XS, YS, XT, YT = helpers.clusters(0)
BATCH = (XS[:16], XT[:12]), YS[:16]


def tower(*middle):
    keras.utils.set_random_seed(0)
    return keras.Sequential(
        [keras.Input((24,)), layers.Dense(16, "relu", name="old"), *middle, layers.Dense(4, name="new")]
    )


def data():
    return interleave(tf.data.Dataset.from_tensor_slices((XS, YS)), tf.data.Dataset.from_tensor_slices(XT), 32)


def test_the_objective_is_the_papers():
    own = tower()
    model = DomainAdapter(own, paper_terms(2, 3, 0.5, ramp_steps=0))
    logs = model.objective(BATCH, training=False)
    fc7, fc8 = ([f(x) for x in BATCH[0]] for f in (own.get_layer("old"), own))
    added = 2 * (losses.coral(*fc7) + losses.coral(*fc8)) + 3 * (losses.mmd(*fc7) + losses.mmd(*fc8))
    added += 0.5 * losses.entropy(fc8[1])
    entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(BATCH[1], fc8[0])
    assert float(sum(model.losses)) == pytest.approx(float(added), rel=1e-5)
    assert float(logs["loss"]) == pytest.approx(float(added + entropy), rel=1e-5)


def test_a_term_ramps_in_from_zero():
    model = DomainAdapter(tower(), [MMD("fc7", 2.0, ramp_steps=10)])
    model.compile(keras.optimizers.SGD())
    for step in range(3):
        logs = model.train_step(BATCH, track=False)
        factor = 2 * (2 / (1 + np.exp(-10 * step / 10)) - 1)
        assert float(logs["loss"] - logs["cross_entropy"]) == pytest.approx(factor * float(logs["mmd_fc7"]), abs=1e-6)


def test_weight_decay_goes_through_momentum_as_in_caffe():
    model = DomainAdapter(own := tower(), [MMD("fc8", 0.0)], weight_decay=0.1, classification_weight=0)
    model.compile(keras.optimizers.SGD(0.05, 0.9))
    start = {name: own.get_layer(name).kernel.numpy() for name in ("old", "new")}
    for _ in range(4):
        model.train_step(BATCH)
    for name, rate in (("old", 0.05), ("new", 0.5)):
        weight, velocity = start[name], 0
        for _ in range(4):
            velocity = 0.9 * velocity - rate * 0.1 * weight
            weight = weight + velocity
        np.testing.assert_allclose(own.get_layer(name).kernel.numpy(), weight, atol=1e-5)


def test_new_layers_learn_faster_with_adam_too():
    model = DomainAdapter(own := tower())
    model.compile(keras.optimizers.Adam(1e-3))
    before = [layer.kernel.numpy() for layer in own.layers]
    model.train_step(BATCH)
    moves = [np.abs(layer.kernel.numpy() - old).max() for layer, old in zip(own.layers, before, strict=True)]
    np.testing.assert_allclose(moves, [1e-3, 1e-2], rtol=0.02)


def test_batch_norm_sees_both_domains_in_one_pass():
    own = tower(norm := layers.BatchNormalization(momentum=0))
    DomainAdapter(own).objective(BATCH, training=True)
    expected = own.get_layer("old")(np.concatenate(BATCH[0])).numpy().mean(axis=0)
    np.testing.assert_allclose(norm.moving_mean.numpy(), expected, atol=1e-5)


def test_fit_in_mixed_precision_save_reload_and_go_on(tmp_path):
    keras.config.set_dtype_policy("mixed_float16")
    try:
        model = DomainAdapter(tower(), paper_terms(ramp_steps=20))
        model.compile(keras.optimizers.SGD(0.003, 0.9))
        history = model.fit(data(), steps_per_epoch=30, epochs=2, shuffle=False, verbose=0).history
        model.save(tmp_path / "adapter.keras")
    finally:
        keras.config.set_dtype_policy("float32")
    again = keras.saving.load_model(tmp_path / "adapter.keras")
    assert set(history) == {
        "loss",
        "cross_entropy",
        "accuracy",
        "coral_fc7",
        "coral_fc8",
        "mmd_fc7",
        "mmd_fc8",
        "entropy",
    }
    assert history["mmd_fc8"][1] < history["mmd_fc8"][0]
    assert model.evaluate(XT, YT, verbose=0, return_dict=True)["accuracy"] > 0.9
    np.testing.assert_allclose(again(XT), model.predict(XT, verbose=0), atol=5e-3)
    for each in (model, again):
        each.train_step(BATCH)
    np.testing.assert_allclose(again.get_weights()[0], model.get_weights()[0], atol=1e-4)


def test_other_shapes_of_tower():
    x = keras.Input((24,))
    features = layers.Dense(8)(x)
    logits = layers.Dense(4)(features)
    shapes = (logits, [features, logits], {"fc7": features, "fc8": logits})
    assert len({float(DomainAdapter(keras.Model(x, y)).objective(BATCH, False)["loss"]) for y in shapes}) == 1
    with pytest.raises(ValueError, match="logits"):
        DomainAdapter(keras.Model(x, layers.Dense(4, "softmax")(x)))


def test_a_tower_that_ends_in_a_map_of_features():
    own = keras.Sequential([keras.Input((24,)), layers.Reshape((6, 4)), layers.GlobalAveragePooling1D()])
    expected = losses.mmd(*(x.reshape(-1, 6, 4).mean(axis=1) for x in BATCH[0]))
    assert float(DomainAdapter(own).objective(BATCH, False)["mmd_fc7"]) == pytest.approx(float(expected), rel=1e-4)
