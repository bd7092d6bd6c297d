"""Runs that versions 0.3.0, 0.4.0 and 0.5.0 wrote.

Format 1 has a finished run, the same one interrupted, and an interrupted one with no flags. Format 2 has a run with a
round of labels and a spot check, an update of it whose labels added a class, and an interrupted run. Format 3 has the
same but for the last.
"""

import json
import tarfile

import numpy as np
import pytest

import da_keras
from da_keras import UserError, files
from da_keras.annotation.log import MEASURE, TEACH, Log
from da_keras.commands import evaluating, exporting, inference, labelling
from da_keras.commands.config import Config
from da_keras.data.places import Places
from da_keras.store.directory import RunDirectory
from da_keras.store.stored_target import StoredTarget
from da_keras.training import checkpoints
from tests import helpers
from tests.helpers import fill_in, predictions

QUIET = {"export": "", "report": False, "steps": 60, "batch_size": 8}
FIRST = {**QUIET, "backbone": "small_cnn", "image_size": 16, "method": "mde"}
SECOND = {**QUIET, "backbone": "small_cnn", "image_size": 8, "finetune": False}


def unpack(number, folder):
    with tarfile.open(helpers.ROOT / f"tests/stored/format{number}_runs.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def column(path, name):
    return [row[name] for row in files.read_csv(path)]


def labels_in(table):
    return {row["sha256"]: row["label"].removeprefix("new:") for row in files.read_csv(table)}


@pytest.mark.parametrize(
    ("number", "run", "model"),
    [
        (1, "finished", ""),
        (1, "finished", "export/saved_model"),
        (1, "finished", "export/model.onnx"),
        (2, "labelled", ""),
        (2, "labelled", "export/model.onnx"),
        (3, "labelled", ""),
        (3, "labelled", "export/model.onnx"),
    ],
)
def test_a_finished_run_predicts_the_same(tmp_path, number, run, model):
    old = unpack(number, tmp_path)
    inference.predict(old / run / model, str(old / "target"), old / "new.csv", Places())
    stored = old / run / "predictions.csv"
    assert column(old / "new.csv", "label") == column(stored, "label")
    found, expected = (np.array(column(path, "confidence"), float) for path in (old / "new.csv", stored))
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("number", "name", "flags"), [(1, "finished", FIRST), (2, "labelled", SECOND), (3, "labelled", SECOND)]
)
def test_reading_changes_nothing_and_repeating_the_command_keeps_the_model(tmp_path, number, name, flags):
    old = unpack(number, tmp_path)
    run, before = old / name, helpers.snapshot(old / name)
    metrics, answers = json.loads((run / "metrics.json").read_text()), predictions(run)
    assert evaluating.evaluate(run, str(old / "target"), Places())["accuracy"] == metrics["target_accuracy"]
    assert helpers.snapshot(run) == before

    again = da_keras.adapt(old / "source", old / "target", run, **flags | {"report": True})
    assert again["format_version"] == RunDirectory(run).record()["format_version"] == 4
    for key in ("target_accuracy", "source_only_target_accuracy", "temperature"):
        assert again[key] == pytest.approx(metrics[key])
    assert files.sha256(run / "model.keras") == before["model.keras"]
    assert files.sha256(run / "export/model.onnx") == before["export/model.onnx"]
    for path, row in predictions(run).items():
        assert (row["label"], row["confidence"]) == (answers[path]["label"], answers[path]["confidence"])
    assert again["model_id"] in (run / "report.html").read_text() and not (run / "kept").exists()
    with pytest.raises(UserError, match="--seed was 0 and is now 1"):
        da_keras.adapt(old / "source", old / "target", run, **flags, seed=1)


def test_format_1_exports_learns_from_labels_and_serves_as_a_source(tmp_path):
    old = unpack(1, tmp_path)
    run, before = old / "finished", files.sha256(old / "finished/model.keras")
    with pytest.raises(UserError, match="Repeat its own train command"):
        da_keras.adapt(run, old / "target", old / "new", **QUIET)
    config = Config(run_dir=str(run), export=("saved_model",))
    assert exporting.export(config, str(old / "target"))["exports"]["saved_model"]["path"] == "saved_model/2"
    (old / "labels.csv").write_text("path,label\n" + "".join(f"mug/{p.name},mug\n" for p in old.glob("target/mug/*")))
    metrics = da_keras.adapt(old / "source", old / "target", run, **FIRST, labels=old / "labels.csv")
    assert (metrics["target_accuracy"], column(run / "taught.csv", "label")) == (100, ["mug"] * 4)
    assert files.sha256(run / "kept/model.1.keras") == before
    assert da_keras.adapt(run, old / "target", old / "new", **QUIET)["target_accuracy"] == 100


def test_format_2_keeps_every_label_in_its_role_and_goes_on(tmp_path):
    old = unpack(2, tmp_path)
    run, before = old / "labelled", files.sha256(old / "labelled/model.keras")
    taught, checked = labels_in(run / "taught.csv"), labels_in(run / "checked.csv")
    (skipped,) = json.loads((run / "ledger.json").read_text())["skipped"]
    more = fill_in(run / "to_label.csv", old / "labels.csv", 2)
    taught |= {files.sha256(old / "target" / path): path.split("/")[0] for path in more}
    metrics = da_keras.adapt(old / "source", old / "target", run, **SECOND, labels=old / "labels.csv")
    log = Log(run / "annotations.jsonl")
    assert (log.labels(TEACH), log.labels(MEASURE), log.skipped) == (taught, checked, {skipped})
    assert (len(taught), metrics["spot_check"]["images"]) == (11, 6)
    assert StoredTarget(RunDirectory(run)).taught == set(taught)
    assert files.sha256(run / "kept/model.1.keras") == before != files.sha256(run / "model.keras")

    # Its update was made from the model before.
    update, classes = old / "update", ["mug", "pen", "tasse à café", "cup", "unknown"]
    taught = labels_in(update / "taught.csv")
    assert len(fill_in(update / "to_label.csv", old / "later.csv", 1)) == 1
    assert da_keras.adapt(run, old / "later", update, **QUIET, labels=old / "later.csv")["target_accuracy"] > 80
    assert taught.items() < labels_in(update / "taught.csv").items()
    assert da_keras.load_classifier(update).class_names == classes


def test_format_3_keeps_every_label_in_its_role_and_goes_on(tmp_path):
    old = unpack(3, tmp_path)
    run, before = old / "labelled", files.sha256(old / "labelled/model.keras")
    taught, checked = labels_in(run / "taught.csv"), labels_in(run / "checked.csv")
    more = fill_in(run / "to_label.csv", old / "labels.csv", 2)
    taught |= {files.sha256(old / "target" / path): path.split("/")[0] for path in more}
    assert da_keras.adapt(run_dir=run, labels=old / "labels.csv")["target_accuracy"] == 100
    log = Log(run / "annotations.jsonl")
    assert (log.labels(TEACH), log.labels(MEASURE), len(taught), len(checked)) == (taught, checked, 7, 6)
    assert files.sha256(run / "kept/model.1.keras") == before != files.sha256(run / "model.keras")

    update, classes = old / "update", ["mug", "pen", "tasse à café", "unknown"]
    before, taught = files.sha256(update / "model.keras"), labels_in(update / "taught.csv")
    da_keras.adapt(run, old / "later", update, **QUIET)
    assert files.sha256(update / "model.keras") == before
    assert labelling.open_session(RunDirectory(update)).state()["classes"] == classes[:-1]
    fill_in(update / "to_label.csv", old / "later.csv", 1)
    assert da_keras.adapt(run, old / "later", update, **QUIET, labels=old / "later.csv")["target_accuracy"] == 100
    assert taught.items() < labels_in(update / "taught.csv").items()
    assert da_keras.load_classifier(update).class_names == classes


def test_an_update_of_format_3_passes_on_the_class_that_its_labels_added(tmp_path):
    old = unpack(3, tmp_path)
    later = helpers.draw_domain(tmp_path / "still later", 3, ("mug", "pen", "tasse à café"))
    assert da_keras.adapt(old / "update", later, old / "new", **QUIET)["target_accuracy"] == 100
    assert da_keras.load_classifier(old / "new").class_names == ["mug", "pen", "tasse à café", "unknown"]


@pytest.mark.parametrize("number", [2, 3])
def test_a_labelled_run_serves_as_a_source_and_stays_as_it_is(tmp_path, number):
    old = unpack(number, tmp_path)
    before = helpers.snapshot(old / "labelled")
    da_keras.adapt(old / "labelled", old / "target", old / "new", **QUIET)
    assert column(old / "new/comparison.csv", "source_only") == column(old / "labelled/predictions.csv", "label")
    assert helpers.snapshot(old / "labelled") == before


@pytest.mark.parametrize(("number", "flags"), [(1, FIRST), (2, SECOND | {"method": "mde"})])
def test_an_interrupted_run_resumes_with_every_variable(tmp_path, caplog, monkeypatch, number, flags):
    def restore(folder, state, restore=checkpoints.restore):
        history = restore(folder, state)
        restored[folder.name] = state.values()
        return history

    old, restored = unpack(number, tmp_path), {}
    stored = dict(np.load(old / "interrupted/checkpoints/mde/step-000000030.npz"))
    monkeypatch.setattr(checkpoints, "restore", restore)
    with caplog.at_level("INFO", "da_keras"):
        da_keras.adapt(old / "source", old / "target", old / "interrupted", **flags)
    assert "Resuming mde at step 30" in caplog.text and len(restored["mde"]) == len(stored) - 1
    for i, value in enumerate(restored["mde"]):
        np.testing.assert_array_equal(value, stored[f"arr_{i}"])
    assert len(predictions(old / "interrupted")) == len(list(old.glob("target/*/*")))


def test_stored_settings_win_over_changed_defaults(tmp_path, caplog):
    old = unpack(1, tmp_path)
    run = old / "interrupted_default"
    with caplog.at_level("INFO", "da_keras"):
        metrics = da_keras.adapt(old / "source", old / "target", run, image_size=28, export="", report=False)
    assert "Resuming source_only at step 50" in caplog.text
    assert metrics["backbone"] == "dinov2_small"
    classifier = da_keras.load_classifier(run)
    assert (classifier.side, classifier.class_names) == (32, ["mug", "pen", "tasse à café"])
    assert column(run / "predictions.csv", "label") == column(old / "default_predictions.csv", "label")
