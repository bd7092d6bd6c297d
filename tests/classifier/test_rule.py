import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from sklearn.linear_model import LogisticRegression

from da_keras.classifier import rule
from da_keras.features import onnx_graph
from da_keras.selection.decision import decide
from da_keras.selection.observations import Study
from tests import helpers


def ruled(unknown, strangers=True):
    """A model of a head and the rule, features on both sides of the border and across it, and NumPy's answers."""
    xs, ys, xt, yt = helpers.clusters(0, classes=5, shift=0.3)
    head = LogisticRegression().fit(xs[ys < 4], ys[ys < 4])
    seen = helpers.observations(xs[ys < 4], ys[ys < 4], xt, head.decision_function(xt).astype("f"))
    study = Study(np.arange(len(xt)), head.predict_proba(xt), (yt < 4) | (not strangers), False, {})
    decision = decide(seen, study, unknown)
    features, dense = keras.Input((24,)), keras.layers.Dense(4)
    model = keras.Model(features, rule.probabilities(decision, features, dense(features)))
    dense.set_weights([head.coef_.T, head.intercept_])
    between = np.linspace(xt[yt == 0][0], xt[yt == 4][0], 50)
    x = np.concatenate([xt, between, -xt[:20], np.zeros((1, 24))]).astype("f")
    return model, x, decision.probabilities(x, head.decision_function(x))


@pytest.mark.parametrize(
    ("unknown", "strangers"), [(None, True), (4, True), (4, False), (0, True), (2, True), (3, True)]
)
def test_the_layers_give_what_numpy_gives(unknown, strangers):
    model, x, expected = ruled(unknown, strangers)
    assert expected.shape[1] == 4 + (unknown == 4)
    np.testing.assert_allclose(model(x), expected, atol=1e-4)


def test_the_rule_is_saved_and_converted_whole(tmp_path):
    model, x, expected = ruled(4)
    assert 0.1 < np.mean(expected.argmax(axis=1) == 4) < 0.5
    model.save(tmp_path / "rule.keras")
    np.testing.assert_allclose(keras.saving.load_model(tmp_path / "rule.keras", safe_mode=True)(x), expected, atol=1e-4)
    session = onnxruntime.InferenceSession(onnx_graph.convert(model).SerializeToString())
    np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, atol=1e-4)
    lite = tf.lite.Interpreter(model_content=tf.lite.TFLiteConverter.from_keras_model(model).convert())
    (found,) = lite.get_signature_runner()(**dict.fromkeys(lite.get_signature_runner().get_input_details(), x)).values()
    np.testing.assert_allclose(found, expected, atol=1e-4)
