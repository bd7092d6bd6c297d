import json
import re
import shutil

import numpy as np
import pytest

import da_keras
from da_keras import UserError, files
from da_keras.data.places import Places
from da_keras.runs import inference
from tests import helpers
from tests.helpers import TINY


def predictions(folder):
    return {
        row["path"].rpartition("/")[2]: (row["label"], row["confidence"])
        for row in files.read_csv(folder / "predictions.csv")
    }


def test_the_run_directory(finished_run):
    names = {"flags.cfg", "model.keras", "predictions.csv", "metrics.json", "report.html", "export", "tensorboard"}
    assert names <= {path.name for path in finished_run.iterdir()}
    rows = list(files.read_csv(finished_run / "predictions.csv"))
    metrics = json.loads((finished_run / "metrics.json").read_text())
    assert (len(rows), metrics["format_version"], metrics["method"]) == (24, 2, "mde")
    assert metrics["target_accuracy"] == 100 * np.mean([row["path"].startswith(row["label"]) for row in rows]) == 100
    assert "\n=" not in (text := (finished_run / "predictions.csv").read_text()) and ",=" not in text


def test_tensorboard_has_every_term(finished_run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(finished_run / "tensorboard/mde"), {"tensors": 0}).Reload()
    assert {"loss", "coral_fc7", "mmd_fc8", "entropy"} <= set(events.Tags()["tensors"])
    assert [event.step for event in events.Tensors("loss")] == list(range(1, 61))


@pytest.mark.parametrize(
    "settings", [{}, {"method": "auto", "finetune": False}], ids=["mde on images", "auto on features"]
)
def test_target_labels_and_paths_change_nothing(domains, tmp_path, settings):
    source, target = domains
    rng = np.random.default_rng(0)
    for image in target.glob("*/*"):
        for folder in (tmp_path / "flat", tmp_path / "shuffled" / rng.choice(helpers.CLASSES)):
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(image, folder)
    targets = {"a": target, "b": tmp_path / "flat", "c": tmp_path / "shuffled"}
    metrics = [
        da_keras.adapt(source, folder, tmp_path / name, **{**TINY, **settings}) for name, folder in targets.items()
    ]
    assert metrics[1]["target_accuracy"] is metrics[1]["source_only_target_accuracy"] is None
    assert metrics[0]["target_accuracy"] > metrics[2]["target_accuracy"]
    for name in "bc":
        helpers.assert_same_weights(tmp_path / "a", tmp_path / name)
        assert predictions(tmp_path / "a") == predictions(tmp_path / name)


def test_the_flagfile_repeats_the_run_with_a_quiet_screen(finished_run, tmp_path):
    flags = f"--flagfile={finished_run}/flags.cfg", f"--run_dir={tmp_path}", "--export=", "--noreport"
    result = helpers.command("train", *flags)
    assert result.returncode == 0, result.stderr
    assert "Target accuracy, source_only: " in result.stdout and "Target accuracy, mde: 100.0%" in result.stdout
    assert not re.search(r"cuda|oneDNN|Warning|WARNING|absl", result.stderr)
    helpers.assert_same_weights(finished_run, tmp_path)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--stpes=3", "stpes"),
        ("--steps=0", "--steps must be at least 1"),
        ("--target=nowhere", "--target: nowhere does not exist"),
        ("--weights=nothing.bin", "--weights: nothing.bin does not exist"),
        ("--flagfile=absent.cfg", "absent.cfg"),
        ("--export=tflite", "tflite"),
        ("stray", "Unexpected argument"),
        ("--method=magic", "'magic' is not one of auto, mde"),
    ],
)
def test_a_mistake_is_one_line(domains, tmp_path, flag, message):
    result = helpers.command(
        "train", *helpers.flags(source=domains[0], target=domains[1], run_dir=tmp_path / "run"), flag
    )
    assert result.returncode == 1
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert not (tmp_path / "run").exists()


def test_unreadable_images_are_named_and_never_dropped_silently(domains, tmp_path):
    target = shutil.copytree(domains[1], tmp_path / "target")
    (target / "=broken.jpg").write_text("not a picture")
    da_keras.adapt(domains[0], target, tmp_path / "run", **{**TINY, "method": "source_only"})
    (row,) = files.read_csv(tmp_path / "run/skipped.csv")
    assert row["path"].endswith("=broken.jpg") and "not a JPEG" in row["reason"]
    result = helpers.command(
        "predict", *helpers.flags(model=tmp_path / "run", images=target, output=tmp_path / "new.csv")
    )
    assert "=broken.jpg" in result.stderr and "1 unreadable" in result.stdout
    assert {"path": "=broken.jpg", "label": "", "confidence": ""} in list(files.read_csv(tmp_path / "new.csv"))


def test_predict_does_not_overwrite_other_files(finished_run, domains, tmp_path):
    (labels := tmp_path / "labels.csv").write_text("path,label\n")
    with pytest.raises(UserError, match="not a file of predictions"):
        inference.predict(finished_run, str(domains[1]), labels, Places())


def test_our_predictions_read_back_as_a_list(finished_run, domains, tmp_path):
    folder = shutil.copytree(domains[1], tmp_path / "target")
    result = inference.evaluate(finished_run, str(shutil.copy(finished_run / "predictions.csv", folder)), Places())
    assert (result["images"], result["accuracy"], tuple(result["classes"])) == (24, 100, helpers.CLASSES)


def test_the_spot_check_compares_with_source_only(run_copy):
    rows = list(files.read_csv(run_copy / "spot_check.csv"))
    assert len(rows) == 24 and not any(row["label"] for row in rows)
    filled = [(row["path"], row["path"].split("/")[-2].upper()) for row in rows[:20]] + [(rows[20]["path"], "")]
    files.write_csv(run_copy / "spot_check.csv", ("path", "label"), filled)
    stored = [(row["sha256"], "wrong") for row in files.read_csv(run_copy / "comparison.csv")]
    files.write_csv(run_copy / "comparison.csv", ("sha256", "source_only"), stored)
    result = helpers.command("evaluate", f"--model={run_copy}", f"--images={run_copy}/spot_check.csv")
    assert "better. On 20 labelled images the adapted model scores 100.0% and source-only 0.0%" in result.stdout, (
        result.stderr
    )


@pytest.mark.parametrize("edge", ["one target image", "same folder"])
def test_edges_run_to_the_end(tmp_path, edge):
    source = helpers.draw_domain(tmp_path / "source", 0, ("a", "b"), 1)
    target = source if edge == "same folder" else helpers.draw_domain(tmp_path / "target", 1, ("b",), 1)
    settings = {**TINY, "finetune": False, "report": True, "method": "auto" if edge == "same folder" else "mde"}
    metrics = da_keras.adapt(source, target, tmp_path / "run", **settings)
    assert metrics["scores"]["adapted"]["images"] == len(list(target.glob("*/*")))


def test_real_images_with_pretrained_weights_and_then_no_network(real_data, tmp_path, monkeypatch):
    office = real_data / "office_caltech_10"
    settings = {"backbone": "resnet18", "image_size": 96, "export": "", "report": False, "steps": 150}
    metrics = da_keras.adapt(office / "dslr", office / "webcam", tmp_path / "frozen", **settings)
    assert metrics["target_accuracy"] >= metrics["source_only_target_accuracy"] > 80

    def refuse(*arguments):
        pytest.fail("Everything is cached, yet the network was used.")

    monkeypatch.setattr("socket.socket.connect", refuse)
    monkeypatch.setattr("socket.getaddrinfo", refuse)
    settings |= {"finetune": True, "steps": 2, "batch_size": 8, "method": "mde"}
    metrics = da_keras.adapt(office / "dslr", office / "webcam", tmp_path / "tuned", **settings)
    assert metrics["baseline"] == "source_only on the frozen tower"
    assert metrics["target_accuracy"] > 70
    assert not np.array_equal(helpers.weights_of(tmp_path / "frozen")[0], helpers.weights_of(tmp_path / "tuned")[0])
