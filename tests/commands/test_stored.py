"""Runs that version 0.3.0 wrote: a finished one, the same one interrupted, and an interrupted one with no flags."""

import json
import tarfile

import numpy as np
import pytest

import da_keras
from da_keras import UserError, files
from da_keras.commands import evaluating, exporting, inference
from da_keras.commands.config import Config
from da_keras.data.places import Places
from tests import helpers

COMMAND = {"backbone": "small_cnn", "image_size": 16, "method": "mde", "steps": 60, "batch_size": 8}


@pytest.fixture
def old(tmp_path):
    with tarfile.open(helpers.ROOT / "tests/stored/format1_runs.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def column(path, name):
    return [row[name] for row in files.read_csv(path)]


@pytest.mark.parametrize("model", ["", "export/saved_model", "export/model.onnx"])
def test_a_finished_run_predicts_the_same(old, model):
    inference.predict(old / "finished" / model, str(old / "target"), old / "new.csv", Places())
    stored = old / "finished/predictions.csv"
    assert column(old / "new.csv", "label") == column(stored, "label")
    found, expected = (np.array(column(path, "confidence"), float) for path in (old / "new.csv", stored))
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_finished_run_evaluates_exports_and_accepts_its_command(old):
    run = old / "finished"
    metrics, before = json.loads((run / "metrics.json").read_text()), files.sha256(run / "model.keras")
    result = evaluating.evaluate(run, str(old / "target"), Places())
    assert result["accuracy"] == metrics["target_accuracy"]
    assert result["comparison"]["source_only_accuracy"] == metrics["source_only_target_accuracy"]
    manifest = exporting.export(Config(run_dir=str(run), cache_dir=str(old / "cache")), str(old / "target"))
    assert manifest["exports"]["saved_model"]["path"] == "saved_model/2"
    assert da_keras.adapt(old / "source", old / "target", run, **COMMAND) == metrics
    assert files.sha256(run / "model.keras") == before
    with pytest.raises(UserError, match="--method was mde and is now auto"):
        da_keras.adapt(old / "source", old / "target", run, backbone="small_cnn")


def test_an_interrupted_run_resumes_to_the_weights_of_the_finished_one(old, caplog):
    with caplog.at_level("INFO", "da_keras"):
        da_keras.adapt(old / "source", old / "target", old / "interrupted", **COMMAND, export="", report=False)
    assert "Resuming mde at step 30" in caplog.text
    found, expected = (helpers.weights_of(old / name) for name in ("interrupted", "finished"))
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=2e-3)  # Processors round differently.


def test_stored_settings_win_over_changed_defaults(old, caplog):
    run = old / "interrupted_default"
    with caplog.at_level("INFO", "da_keras"):
        metrics = da_keras.adapt(old / "source", old / "target", run, image_size=28, export="", report=False)
    assert "Resuming source_only at step 50" in caplog.text
    assert metrics["backbone"] == "dinov2_small"
    classifier = da_keras.load_classifier(run)
    assert (classifier.side, classifier.class_names) == (32, ["mug", "pen", "tasse à café"])
    assert column(run / "predictions.csv", "label") == column(old / "default_predictions.csv", "label")


def test_a_finished_run_learns_from_labels_and_serves_as_a_source(old):
    run, settings = old / "finished", {"export": "", "report": False}
    with pytest.raises(UserError, match="Repeat its own train command"):
        da_keras.adapt(run, old / "target", old / "new", **settings)
    before = files.sha256(run / "model.keras")
    (old / "labels.csv").write_text("path,label\n" + "".join(f"mug/{p.name},mug\n" for p in old.glob("target/mug/*")))
    metrics = da_keras.adapt(old / "source", old / "target", run, **COMMAND, **settings, labels=old / "labels.csv")
    assert (metrics["target_accuracy"], metrics["labels"] is not None) == (100, True)
    assert files.sha256(run / "kept/model.1.keras") == before
    assert da_keras.adapt(run, old / "target", old / "new", steps=60, **settings)["target_accuracy"] == 100
