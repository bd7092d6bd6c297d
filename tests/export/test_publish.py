import json
import shutil
import zipfile

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

import da_keras
from da_keras import UserError, files
from da_keras.classifier import runtimes
from da_keras.data.places import Places
from da_keras.export import onnx_model, publish
from da_keras.runs import exporting, inference
from da_keras.runs.config import Config
from tests import helpers, pictures

MODELS = ("", "model.keras", "export/saved_model", "export/saved_model/1", "export/model.onnx")


def contents(folder):
    return {path: files.sha256(path) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("model", MODELS)
def test_every_format_repeats_the_runs_predictions(finished_run, domains, tmp_path, model):
    inference.predict(finished_run / model, str(domains[1]), tmp_path / "new.csv", Places())
    rows = zip(files.read_csv(tmp_path / "new.csv"), files.read_csv(finished_run / "predictions.csv"), strict=True)
    for new, old in rows:
        assert (new["path"], new["label"]) == (old["path"], old["label"])
        assert float(new["confidence"]) == pytest.approx(float(old["confidence"]), abs=0.01)


def test_the_signatures_and_the_manifest(finished_run):
    served = tf.saved_model.load(str(finished_run / "export/saved_model/1"))
    data = [pictures.VARIANTS[name][0] for name in ("jpeg turned 6", "png alpha")]
    outputs = served.signatures["serving_default"](image_bytes=tf.constant(data))
    assert {name: tuple(value.shape) for name, value in outputs.items()} == {
        "label": (2,),
        "confidence": (2,),
        "probabilities": (2, 3),
    }
    model = onnx.load(finished_run / "export/model.onnx")
    onnx.checker.check_model(model)
    assert ([i.name for i in model.graph.input], [o.name for o in model.graph.output]) == (
        ["images"],
        ["probabilities"],
    )
    manifest = json.loads((finished_run / "export/manifest.json").read_text())
    names = json.loads({entry.key: entry.value for entry in model.metadata_props}["class_names"])
    assert names == manifest["class_names"] == list(helpers.CLASSES)
    assert manifest["exports"]["onnx"]["bytes"] == (finished_run / "export/model.onnx").stat().st_size


def test_the_warm_up_requests_replay(finished_run):
    folder = finished_run / "export/saved_model/1"
    served = tf.saved_model.load(str(folder))
    records = tf.data.TFRecordDataset(str(folder / "assets.extra/tf_serving_warmup_requests")).as_numpy_iterator()
    requests = [prediction_log_pb2.PredictionLog.FromString(record).predict_log.request for record in records]
    assert {request.model_spec.signature_name for request in requests} == set(served.signatures)
    for request in requests:
        inputs = {name: tf.constant(tf.make_ndarray(value)) for name, value in request.inputs.items()}
        assert (
            served.signatures[request.model_spec.signature_name](**inputs)["label"][0].numpy().decode()
            in helpers.CLASSES
        )


def test_a_new_export_takes_the_next_number_and_can_add_int8(run_copy):
    (run_copy / "export/saved_model/1").rename(run_copy / "export/saved_model/9")
    result = helpers.command("export", f"--run_dir={run_copy}", "--int8")
    assert result.returncode == 0, result.stderr
    assert [path.name for path in runtimes.versions(run_copy / "export/saved_model")] == ["9", "10"]
    entry = json.loads((run_copy / "export/manifest.json").read_text())["exports"]["onnx_int8"]
    assert entry["parity"]["agreement_with_float"] == 1
    assert entry["bytes"] < (run_copy / "export/model.onnx").stat().st_size / 2
    assert runtimes.open_model(run_copy / "export" / entry["path"]).classes.names == helpers.CLASSES


def spoil(path):
    model = onnx.load(path)
    model.graph.node[-1].op_type = "Neg"
    onnx.save(model, path)


def test_a_mismatch_publishes_nothing(run_copy, monkeypatch):
    write, before = onnx_model.write, contents(run_copy / "export")
    monkeypatch.setattr(onnx_model, "write", lambda classifier, path: (write(classifier, path), spoil(path)))
    with pytest.raises(UserError, match="differ from the Keras model's"):
        exporting.export(Config(run_dir=str(run_copy)))
    assert contents(run_copy / "export") == before


def test_int8_that_disagrees_is_refused(run_copy, monkeypatch):
    monkeypatch.setattr(onnx_model, "write_int8", lambda source, path, images: spoil(shutil.copy(source, path)))
    with pytest.raises(UserError, match="int8 model is refused"):
        exporting.export(Config(run_dir=str(run_copy), export=("onnx",), int8=True))
    assert set(publish.published(run_copy)) == {"saved_model", "onnx"}
    assert not (run_copy / "export/model.int8.onnx").exists()


def test_a_node_that_needs_xla_publishes_nothing(run_copy, domains):
    classifier = da_keras.load_classifier(run_copy)
    side, layers = classifier.side, keras.layers
    parts = [keras.Input((side, side, 3)), layers.Conv2D(3, 1, groups=3), layers.GlobalAveragePooling2D()]
    images = keras.Input((None, None, 3), dtype="uint8")
    model = keras.Model(
        images, keras.Sequential(parts, name="network")(layers.Resizing(side, side, antialias=True)(images))
    )
    with pytest.raises(UserError, match="needs XLA"):
        publish.publish(
            run_copy,
            ["saved_model"],
            list(domains[1].glob("*/*")),
            classifier=type(classifier)(model, classifier.metadata),
        )
    assert len(runtimes.versions(run_copy / "export/saved_model")) == 1


@pytest.mark.parametrize("name", ["model.keras", "export/model.onnx", "export/saved_model/1/saved_model.pb"])
def test_a_cut_model_is_a_message(run_copy, name):
    path = run_copy / name
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(UserError, match="damaged"):
        runtimes.open_model(path.parent if path.suffix == ".pb" else path)


def test_a_model_with_code_in_it_is_not_loaded(finished_run, tmp_path):
    keras.Sequential([keras.Input((1,)), keras.layers.Lambda(lambda x: x)]).save(tmp_path / "code.keras")
    with zipfile.ZipFile(tmp_path / "code.keras", "a") as archive:
        archive.writestr("da_keras.json", json.dumps(da_keras.load_classifier(finished_run).metadata))
    with pytest.raises(UserError, match="Lambda"):
        da_keras.load_classifier(tmp_path / "code.keras")


def test_the_classifier_needs_only_keras(finished_run):
    with zipfile.ZipFile(finished_run / "model.keras") as archive:
        assert b"da_keras" not in archive.read("config.json")
    model = keras.saving.load_model(finished_run / "model.keras")
    assert np.argmax(model(np.full((1, 9, 30, 3), (50, 200, 50), np.uint8))) == 1
