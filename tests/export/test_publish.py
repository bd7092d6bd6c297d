import io
import json
import shutil
import zipfile

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from onnx import numpy_helper
from PIL import Image
from tensorflow_serving.apis import prediction_log_pb2

import da_keras
from da_keras import UserError, files
from da_keras.classifier import runtimes
from da_keras.classifier.model import Classifier
from da_keras.data.entry import Entry
from da_keras.export import folder, onnx_model, publish, tflite_model
from tests import pictures

MODELS = ("model.keras", "export/saved_model", "export/model.onnx", "export/model.tflite", "export/model.int8.tflite")


def contents(folder):
    return {path: files.sha256(path) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def copy(exported, tmp_path):
    """A function that publishes into a copy of the exports in `tmp_path`."""
    shutil.copytree(exported.folder.parent, tmp_path, dirs_exist_ok=True)
    images = sorted(exported.images.glob("*"))
    return lambda *formats, **more: publish.publish(
        tmp_path / "model.keras", tmp_path / "export", formats, images, **more
    )


@pytest.mark.parametrize("model", MODELS)
def test_every_format_gives_the_same_answers_by_the_stored_range(exported, model):
    colours = np.eye(4, 3)[:, None, None] * np.ones((20, 30, 1))
    runtime = runtimes.open_model(exported.folder.parent / model)
    # By a range of their own, the dim ones would be as bright as the others.
    bright, dim = (runtime.predict((colours * level).astype("u2")) for level in (4000, 250))
    assert (bright.labels, dim.labels) == (["red", "green", "blue", "unknown"], ["unknown"] * 4)
    scores = np.exp(np.c_[np.eye(4, 3) * 249 / 32, np.full(4, 2)])
    np.testing.assert_allclose(bright.known, 1 - scores[:, 3] / scores.sum(axis=1), atol=0.01)
    assert (runtime.classes.names, runtime.unknown) == (("red", "green", "blue"), 3)


def test_the_signatures_and_the_manifest(exported):
    served = tf.saved_model.load(str(exported.folder / "saved_model/1"))
    data = [pictures.VARIANTS[name][0] for name in ("jpeg turned 6", "png alpha", "png 12 bits in 16")]
    outputs = served.signatures["serving_default"](image_bytes=tf.constant(data))
    shapes = {name: tuple(value.shape) for name, value in outputs.items()}
    assert shapes == {"label": (3,), "confidence": (3,), "known": (3,), "probabilities": (3, 4)}
    expected = exported.classifier.predict([Image.open(io.BytesIO(file)) for file in data])
    np.testing.assert_allclose(outputs["probabilities"], expected.probabilities, atol=1e-4)
    model = onnx.load(exported.folder / "model.onnx")
    onnx.checker.check_model(model)
    assert [value.name for value in (*model.graph.input, *model.graph.output)] == ["images", "probabilities", "known"]
    manifest = json.loads((exported.folder / "manifest.json").read_text())
    names = json.loads({entry.key: entry.value for entry in model.metadata_props}["class_names"])
    assert names == manifest["class_names"] == ["red", "green", "blue", "unknown"]
    exports = manifest["exports"]
    for name in ("onnx", "tflite"):
        assert exports[name]["bytes"] == (exported.folder / f"model.{name}").stat().st_size
        assert exports[f"{name}_int8"]["bytes"] < exports[name]["bytes"] / 2
        assert exports[f"{name}_int8"]["parity"]["agreement_with_float"] == 1
    check_warm_up(served, exported.folder / "saved_model/1")


def check_warm_up(served, folder):
    records = tf.data.TFRecordDataset(str(folder / "assets.extra/tf_serving_warmup_requests")).as_numpy_iterator()
    requests = [prediction_log_pb2.PredictionLog.FromString(record).predict_log.request for record in records]
    assert {request.model_spec.signature_name for request in requests} == set(served.signatures)
    for request in requests:
        inputs = {name: tf.constant(tf.make_ndarray(value)) for name, value in request.inputs.items()}
        assert served.signatures[request.model_spec.signature_name](**inputs)["confidence"][0] > 0.25


def test_a_new_model_takes_the_next_number_and_sets_the_old_files_aside(copy, exported, tmp_path):
    out = tmp_path / "export"
    (out / "saved_model/1").rename(out / "saved_model/9")
    before = contents(out)
    Classifier(exported.classifier.model, {**exported.classifier.metadata, "round": 2}).save(tmp_path / "model.keras")
    refused = Entry("a", tmp_path / "deep.jpg", content=pictures.VARIANTS["12-bit jpeg"][0])
    images = [refused, tmp_path / "model.keras", tmp_path / "gone.jpg"]
    exports = publish.publish(tmp_path / "model.keras", out, ["saved_model", "onnx"], images)["exports"]
    assert {name: entry["path"] for name, entry in exports.items()} == {
        "saved_model": "saved_model/10",
        "onnx": "model.onnx",
    }
    assert exports["saved_model"]["parity"]["files_refused"] == 1
    assert set(before.values()) < set(contents(out).values())
    assert files.sha256(out / "model.v9.onnx") == before[out / "model.onnx"]
    assert [path.name for path in out.glob("model.[!v]*")] == ["model.onnx"]
    assert runtimes.open_model(out / "model.onnx").metadata["round"] == 2


def spoil(path, output):
    model = onnx.load(path)
    (node,) = (node for node in model.graph.node if node.output == [output])
    node.op_type = {"Identity": "Neg", "Sub": "Add"}[node.op_type]
    onnx.save(model, path)


@pytest.mark.parametrize("output", ["probabilities", "known"])
def test_a_mismatch_publishes_nothing(copy, tmp_path, monkeypatch, output):
    before, good = contents(tmp_path / "export"), tmp_path / "export/model.onnx"
    monkeypatch.setattr(onnx_model, "write", lambda classifier, path: spoil(shutil.copy(good, path), output))
    with pytest.raises(UserError, match=f"{output} differ from the Keras model's"):
        copy("onnx")
    assert contents(tmp_path / "export") == before


def test_int8_leaves_depthwise_and_small_kernels_in_float(exported, tmp_path):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    parts = [layers.Conv2D(128, 1), layers.DepthwiseConv2D(3), layers.GlobalAveragePooling2D(), layers.Dense(64)]
    start = [keras.Input((16, 16, 3)), layers.Rescaling(1 / 64)]
    network = keras.Sequential([*start, *parts, layers.Dense(4, "softmax")], name="network")
    model = Classifier(keras.Sequential([keras.Input((16, 16, 3)), network]), exported.classifier.metadata)
    images = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3), np.uint8)
    tflite_model.write(model, lite := tmp_path / "model.tflite", int8=True)
    onnx_model.write(model, tmp_path / "float.onnx")
    onnx_model.write_int8(tmp_path / "float.onnx", rounded := tmp_path / "model.onnx", images)
    for path in (lite, rounded):
        np.testing.assert_allclose(runtimes.open_model(path).probabilities(images), network(images), atol=0.01)
    tensors = Interpreter(str(lite)).get_tensor_details()
    assert [np.prod(each["shape"]) for each in tensors if each["dtype"] == np.int8] == [128 * 64]
    stored = [numpy_helper.to_array(tensor) for tensor in onnx.load(rounded).graph.initializer]
    assert [each.size for each in stored if each.dtype == np.int8 and each.ndim > 1] == [128 * 64]


def test_int8_that_disagrees_is_refused(copy, tmp_path, monkeypatch):
    (tmp_path / "export/model.int8.onnx").unlink()
    monkeypatch.setattr(onnx_model, "write_int8", lambda a, b, images: spoil(shutil.copy(a, b), "probabilities"))
    with pytest.raises(UserError, match="int8 model is refused"):
        copy("onnx", int8=True)
    assert "onnx" in folder.published(tmp_path / "model.keras", tmp_path / "export")
    assert not (tmp_path / "export/model.int8.onnx").exists()


def test_a_node_that_needs_xla_is_refused(exported, tmp_path):
    module = tf.Module()
    module.f = tf.function(lambda x: x * x, [tf.TensorSpec(())], jit_compile=True)
    tf.saved_model.save(module, str(tmp_path))
    files.write_json(tmp_path / "assets.extra/da_keras.json", exported.classifier.metadata)
    with pytest.raises(UserError, match="needs XLA"):
        runtimes.open_model(tmp_path)


@pytest.mark.parametrize("name", [*MODELS[::2], "export/saved_model/1/saved_model.pb"])
def test_a_cut_model_is_a_message(copy, tmp_path, name):
    path = tmp_path / name
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(UserError, match="damaged"):
        runtimes.open_model(path.parent if path.suffix == ".pb" else path)


def test_a_model_with_code_in_it_is_not_loaded(exported, tmp_path):
    keras.Sequential([keras.Input((1,)), keras.layers.Lambda(lambda x: x)]).save(tmp_path / "code.keras")
    with zipfile.ZipFile(tmp_path / "code.keras", "a") as archive:
        archive.writestr("da_keras.json", json.dumps(exported.classifier.metadata))
    with pytest.raises(UserError, match="Lambda"):
        da_keras.load_classifier(tmp_path / "code.keras")
