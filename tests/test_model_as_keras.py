"""What `compile`, `fit`, `evaluate`, `predict`, `save` and `export` promise, held against a stock Keras model."""

import subprocess
import sys

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from keras import layers

from da_keras import DomainAdapter, interleave
from da_keras.terms import MMD, Entropy
from tests import helpers

XS, YS, XT, YT = helpers.clusters(0)
PAIR = XS[:24], XT[:24]
ONE_HOT = np.eye(4, dtype="float32")[YS[:24]]


def tower(units=4, activation=None, **settings):
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input((24,)), layers.Dense(8, "tanh", **settings), layers.Dense(units, activation)])


def twins(arguments, **settings):
    """An adapter whose term has no weight, and the stock classifier that it must then equal."""
    ours = DomainAdapter(tower(**settings), [MMD("fc7", 0.0)], weight_decay=0, new_layer_multiplier=1)
    stock = tower(activation="softmax", **settings)
    ours.compile(keras.optimizers.SGD(0.1), run_eagerly=True, **arguments())
    usual = {"loss": "crossentropy", "metrics": ["accuracy"], "run_eagerly": True}
    stock.compile(keras.optimizers.SGD(0.1), **{**usual, **arguments()})
    return ours, stock


CASES = {
    "class weights": (dict, YS[:24], {"class_weight": {0: 5.0, 1: 0.0, 2: 1.0, 3: 0.5}}),
    "sample weights and metrics": (
        lambda: {
            "metrics": [keras.metrics.SparseTopKCategoricalAccuracy(2)],
            "weighted_metrics": ["accuracy"],
            "loss": "sparse_categorical_crossentropy",
            "loss_weights": [0.5],
        },
        YS[:24],
        {"sample_weight": np.linspace(0, 2, 24)},
    ),
    "soft labels": (lambda: {"steps_per_execution": 2}, 0.8 * ONE_HOT + 0.05, {}),
    "another loss": (
        lambda: {
            "loss": keras.losses.CategoricalFocalCrossentropy(),
            "metrics": ["acc", keras.metrics.Precision(name="precision")],
        },
        ONE_HOT,
        {},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_it_trains_and_scores_as_a_stock_model(case):
    arguments, labels, weights = CASES[case]
    ours, stock = twins(arguments, kernel_regularizer="l2", activity_regularizer="l1")
    settings = {"batch_size": 7, "shuffle": False, "validation_split": 0.25, "verbose": 0, **weights}
    # Activity is penalised on both domains, so the target repeats the source here.
    history = ours.fit((XS[:24], XS[:24]), labels, **settings).history
    for name, values in stock.fit(XS[:24], labels, **settings).history.items():
        assert history[name] == pytest.approx(values, abs=1e-5), name
    np.testing.assert_allclose(ours.get_weights()[0], stock.get_weights()[0], atol=1e-5)
    scores = [model.evaluate(XT[:24], labels, batch_size=7, verbose=0) for model in (ours, stock)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-5)


def test_a_loss_on_logits_gets_logits():
    own = tower()
    model = DomainAdapter(own)
    model.compile(loss=(loss := keras.losses.CategoricalFocalCrossentropy(from_logits=True)))
    assert float(model.compute_loss(XS[:24], ONE_HOT, training=False)) == pytest.approx(
        float(loss(ONE_HOT, own(XS[:24])))
    )


def test_callbacks_know_that_accuracy_should_rise_and_the_checkpoint_goes_on(tmp_path):
    model = DomainAdapter(tower(), [Entropy()])
    model.compile(keras.optimizers.SGD(0.01), loss="sparse_categorical_crossentropy")
    pairs = interleave(tf.data.Dataset.from_tensor_slices((XS, YS)), tf.data.Dataset.from_tensor_slices(XT), 16)
    callbacks = [
        keras.callbacks.EarlyStopping("val_accuracy", patience=1, restore_best_weights=True),
        keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", "val_accuracy", save_best_only=True),
        keras.callbacks.BackupAndRestore(tmp_path / "backup"),
    ]
    settings = {"steps_per_epoch": 8, "epochs": 30, "class_weight": {0: 2.0}, "shuffle": False, "verbose": 0}
    scores = model.fit(pairs, validation_data=(XT, YT), callbacks=callbacks, **settings).history["val_accuracy"]
    assert 2 < len(scores) < 30 and max(scores) > scores[0]
    best = keras.saving.load_model(tmp_path / "best.keras")
    assert best.test_on_batch(XT, np.array(YT)[:, None])[1] == pytest.approx(max(scores))
    assert int(best.optimizer.iterations) == 8 * (np.argmax(scores) + 1)
    np.testing.assert_allclose(best(XT), model(XT), atol=1e-6)


def test_exports_give_probabilities_whatever_is_random_in_the_tower(tmp_path):
    steps = [layers.Rescaling(1 / 255), layers.RandomFlip(), layers.Flatten(), layers.Dropout(0.5), layers.Dense(3)]
    own = keras.Sequential([keras.Input((4, 4, 3), dtype="uint8"), *steps])
    images = np.random.default_rng(0).integers(0, 256, (5, 4, 4, 3), dtype="uint8")
    model = DomainAdapter(own, [Entropy()])
    model.compile()
    model.train_on_batch((images, images[:3]), np.arange(5) % 3)
    expected = keras.ops.softmax(own(images, training=False))
    model.export(tmp_path / "saved", verbose=False)
    model.export(str(tmp_path / "model.onnx"), "onnx", verbose=False)
    saved = tf.saved_model.load(tmp_path / "saved")
    np.testing.assert_allclose(saved.serve(images), expected, atol=1e-6)
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"inputs": images})
    np.testing.assert_allclose(found, expected, atol=1e-6)
    np.testing.assert_allclose(model.predict((images[::-1], images), verbose=0)[1], expected, atol=1e-6)


def test_labels_that_start_at_one_are_named_even_under_xla_and_spoil_no_weight():
    model = DomainAdapter(tower(), [])
    model.compile(jit_compile=True)
    with pytest.raises(ValueError, match=r"from 0 to 3\. If yours start at 1"):
        model.fit(PAIR, np.arange(24) % 4 + 1, verbose=0)
    assert np.isfinite(model.train_on_batch(PAIR, YS[:24])).all()
    with pytest.raises(ValueError, match="names no class"):
        model.evaluate(XT[:2], np.array([0, -1]), verbose=0)


def test_other_mistakes_are_named():
    hidden = keras.Sequential([keras.Input((24,)), layers.Dense(8), keras.Sequential([layers.Dense(4, "softmax")])])
    mistakes = {
        "Remove the sigmoid": lambda: DomainAdapter(tower(1, "sigmoid")),
        "two units for two classes": lambda: DomainAdapter(tower(1)),
        "Remove the softmax": lambda: tf.function(DomainAdapter(hidden), autograph=False)(XS),
        "no output of that name": lambda: DomainAdapter(tower(), [MMD("fc6")]),
        "starts with a keras.Input": lambda: DomainAdapter(keras.Sequential([layers.Dense(4)]))(XS),
        "needs both domains": lambda: DomainAdapter(tower()).objective((XS, YS), training=True),
        "labels are missing": lambda: DomainAdapter(tower()).objective((PAIR,), training=True),
        "one-hot rows for the tower's 3": lambda: DomainAdapter(tower(3)).objective((PAIR, ONE_HOT), training=True),
        "one output": lambda: DomainAdapter(tower()).compile(loss=["mse", "mae"]),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(ValueError, match=message):
            mistake()


def test_a_subclassed_tower_with_a_constrained_new_layer_inside_a_block():
    class Block(keras.Layer):
        def __init__(self):
            super().__init__()
            self.inner = layers.Dense(4, name="inner", kernel_constraint="non_neg")

        def call(self, x):
            return self.inner(x)

    class Own(keras.Model):
        def __init__(self):
            super().__init__()
            self.first, self.block = layers.Dense(8), Block()

        def call(self, x):
            return (x := self.first(x)), self.block(x)

    model = DomainAdapter(own := Own(), [Entropy()], new_layers="inner")
    model.compile(keras.optimizers.Adam(1e-3))
    model.train_on_batch(PAIR, YS[:24])
    moves = [np.abs(layer.bias.numpy()).max() for layer in (own.first, own.block.inner)]
    np.testing.assert_allclose(moves, [1e-3, 1e-2], rtol=0.02)
    assert own.block.inner.kernel.numpy().min() == 0


def test_an_adapter_saved_by_version_0_3_0_goes_on_training():
    """It was saved after three steps; the figures are what that version gave for the fourth."""
    model = keras.saving.load_model(helpers.ROOT / "tests/stored/adapter_0.3.0.keras")
    x = np.sin(np.arange(96, dtype="float32")).reshape(2, 12, 4)
    logs = model.train_step(((x[0], x[1] + 1), np.arange(12) % 3), track=False)
    assert float(logs["loss"]) == pytest.approx(2.117045, abs=1e-5)
    np.testing.assert_allclose(model(x[1])[0], [0.413764, 0.299277, 0.286959], atol=1e-5)


def fit_on_two_replicas():
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    results = []
    for strategy in (tf.distribute.get_strategy(), tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])):
        with strategy.scope():
            model = DomainAdapter(tower(activity_regularizer="l1"), [MMD("fc7")])
            loss = keras.losses.CategoricalCrossentropy(label_smoothing=0.1)
            model.compile(keras.optimizers.SGD(0.02), loss, metrics=[keras.metrics.TruePositives()])
        history = model.fit(PAIR, ONE_HOT, 12, sample_weight=np.linspace(0, 2, 24), shuffle=False, verbose=0).history
        scores = model.evaluate(XT[:24], ONE_HOT, 12, verbose=0)
        results.append([*(values[0] for values in history.values()), *scores, *model.get_weights()[0].ravel()])
    np.testing.assert_allclose(*results, atol=1e-5)


def test_two_replicas_fit_as_one_device():
    code = "from tests.test_model_as_keras import fit_on_two_replicas as run; run()"
    result = subprocess.run([sys.executable, "-c", code], cwd=helpers.ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
