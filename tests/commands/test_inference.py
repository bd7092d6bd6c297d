"""`predict` and `evaluate`. Most cases use a model that answers by the pixel, so that every figure can be counted."""

import json
import os
import shutil
import tarfile
import threading

import numpy as np
import pytest
from PIL import Image

from da_keras import UserError, evaluate, files
from da_keras.classifier import runtimes
from da_keras.commands import evaluating, inference
from da_keras.data.places import Places
from tests import helpers

NAMES = ("mug", "pen", "unknown")


@pytest.fixture
def model(monkeypatch):
    """Answers the class of the red channel. Returns its metadata."""
    metadata = {"class_names": list(NAMES), "class_count": 2, "unknown_column": 2, "class_numbers": {}, "side": 2}

    def probabilities(images):
        columns = len(metadata["class_names"])
        return np.eye(columns)[images[:, 0, 0, 0] % columns] * (1 - 0.1 * columns) + 0.1

    monkeypatch.setattr(runtimes, "open_model", lambda _: runtimes.Runtime(metadata, probabilities))
    return metadata


def draw(root, **answers):
    """A folder for each keyword, with images that get these answers."""
    for f, (folder, columns) in enumerate(answers.items()):
        (root / folder).mkdir(parents=True, exist_ok=True)
        for i, column in enumerate(columns):
            Image.new("RGB", (2, 2), (column, i, f)).save(root / folder / f"{i}.png")
    return root


def predict(root, output, cache="cache"):
    return inference.predict(root, str(root / "images"), output, Places(root / cache))


def score(model, images):
    return evaluating.evaluate(model, str(images), Places())


def test_predictions_say_how_known_each_image_is(model, tmp_path):
    (draw(tmp_path, images=[1, 2]) / "images/=broken.jpg").write_text("not a picture")
    assert predict(tmp_path, tmp_path / "new.csv") == (2, 1)
    assert (tmp_path / "new.csv").read_text().split() == [
        "path,label,confidence,known",
        "0.png,pen,0.800000,0.900000",
        "1.png,unknown,0.800000,0.200000",
        "'=broken.jpg,,,",
    ]


EDITS = {
    "labels after a blank line": lambda text: "\npath,label\n0.png,pen\n",
    "a corrected label": lambda text: text.replace("mug", "pen"),
    "a corrected confidence": lambda text: text.replace("0.800000", "1"),
    "a note": lambda text: text.replace("0.900000", "0.900000,checked"),
    "a deleted row": lambda text: "".join(text.splitlines(keepends=True)[:-1]),
    "an added row": lambda text: text + "other.png,mug,1,1\n",
}


@pytest.mark.parametrize("edit", EDITS)
def test_predict_never_replaces_someones_work(model, tmp_path, edit):
    predict(draw(tmp_path, images=[0, 1]), output := tmp_path / "new.csv")
    output.write_text(text := EDITS[edit](output.read_text()))
    with pytest.raises(UserError, match="Choose another name"):
        predict(tmp_path, output)
    assert output.read_text() == text


def test_predict_can_be_repeated(model, tmp_path):
    predict(draw(tmp_path, images=[0]), output := tmp_path / "new.csv")
    predict(draw(tmp_path, images=[1, 0]), output)
    predict(tmp_path, output, cache="emptied")
    expected = output.read_text()
    output.write_text("path,label,confidence\n0.png,pen,0.8001\n1.png,mug,0.8\n")
    predict(tmp_path, output)
    assert output.read_text() == expected and "0.png,pen" in expected


def test_predict_writes_through_links_and_pipes(model, tmp_path):
    (link := draw(tmp_path, images=[0]) / "link.csv").symlink_to(tmp_path / "real.csv")
    for _ in range(2):
        predict(tmp_path, link)
    os.mkfifo(pipe := tmp_path / "pipe")
    received = []
    (reader := threading.Thread(target=lambda: received.append(pipe.read_text()), daemon=True)).start()
    predict(tmp_path, pipe)
    reader.join(30)
    assert link.is_symlink() and pipe.is_fifo() and received == [link.read_text()] and "0.png,mug" in received[0]


def test_other_classes_are_scored_and_missing_labels_counted(model, tmp_path):
    draw(tmp_path, mug=[0, 0, 0, 2], pen=[1], hand=[2, 0], unknown=[2, 2], unsorted=[0])
    result = score(tmp_path, tmp_path)
    assert (result["images"], result["accuracy"]) == (9, pytest.approx(700 / 9))
    assert (result["known_class_accuracy"], result["unknown_caught"]) == (87.5, 75)
    text = "\n".join(evaluate.describe(result))
    assert "1 had no label" in text and "other classes: 4" in text and "H-score: 80.77" in text


def test_a_model_without_unknown_gets_other_classes_wrong(model, tmp_path):
    model.update(class_names=["mug", "pen"], unknown_column=None)
    draw(tmp_path, x=[0, 1, 0, 0, 0])
    (tmp_path / "list.csv").write_text("x/0.png,mug\nx/1.png,pen\nx/2.png,hand\nx/3.png,Unknown\nx/4.png,\n")
    result = score(tmp_path, tmp_path / "list.csv")
    assert (result["accuracy"], result["h_score"], result["not_scored"]["no_label"]) == (50, 0, 1)


@pytest.fixture
def run(tmp_path):
    """The tables of a run on two cameras, whose baseline called everything a pen."""
    cameras = draw(tmp_path / "work/data", door=[0] * 3, till=[0, 1])
    (run := tmp_path / "work/runs/first").mkdir(parents=True)
    targets = [str(cameras / "door"), str(cameras / "till")]
    files.write_json(run / "run.json", {"format_version": 2, "paths": {"target": targets}})
    images = {f"{path.parent.name}/{path.name}": path for path in sorted(cameras.glob("*/*"))}
    labels = dict(zip(images, ["mug"] * 4 + ["pen"], strict=True))
    rows = [(name, files.sha256(path), labels[name], "pen") for name, path in images.items()]
    files.write_csv(run / "comparison.csv", ("path", "sha256", "adapted", "source_only"), rows)
    files.write_csv(run / "predictions.csv", ("path", "label", "confidence"), [(name, "pen", 0.8) for name in images])
    files.write_csv(run / "spot_check.csv", ("path", "label"), [(str(path), "mug") for path in images.values()])
    return run


def test_a_runs_own_files_are_no_output(model, run, tmp_path):
    draw(tmp_path, images=[0])
    (link := tmp_path / "link.csv").symlink_to(run / "predictions.csv")
    for output in (run / "predictions.csv", run / "taught.csv", link):
        with pytest.raises(UserError, match="the run's own files"):
            predict(tmp_path, output)


@pytest.mark.parametrize(("moved", "opened"), [("work/data", "."), ("work", "export/model.onnx")])
def test_the_spot_check_outlives_a_move(model, run, tmp_path, moved, opened):
    before = score(run, run / "spot_check.csv")
    assert (before["accuracy"], before["comparison"]["source_only_accuracy"]) == (80, 0)
    (tmp_path / moved).rename(tmp_path / "elsewhere")
    run = run if run.exists() else tmp_path / "elsewhere/runs/first"
    assert score(run / opened, run / "spot_check.csv") == {**before, "calibration_error": pytest.approx(0)}


def test_stored_predictions_never_stand_in_for_another_model(model, run, tmp_path):
    shutil.rmtree(tmp_path / "work/data")
    with pytest.raises(UserError, match="cannot be used"):
        score(run / "export/model.int8.onnx", run / "spot_check.csv")


def test_images_that_taught_the_model_do_not_score_it(model, run, tmp_path):
    files.write_csv(run / "taught.csv", ("sha256",), [(files.sha256(tmp_path / "work/data/door/0.png"),)])
    (labels := tmp_path / "given.csv").write_text("path,label\ndoor/0.png,mug\ntill/0.png,mug\ntill/1.png,mug\n")
    result = score(run, labels)
    assert (result["images"], result["accuracy"], result["not_scored"]["taught"]) == (2, 50, 1)
    labels.write_text("path,label\ndoor/0.png,mug\n")
    with pytest.raises(UserError, match="taught the model"):
        score(run, labels)


def test_copies_are_no_evidence(model, run, tmp_path):
    for copy in "abcd":
        shutil.copytree(tmp_path / "work/data/door", tmp_path / "copies" / copy / "mug")
    once, often = score(run, tmp_path / "copies/a"), score(run, tmp_path / "copies")
    assert (often["comparison"], often["interval"], often["copies"]) == (once["comparison"], once["interval"], 9)
    assert (once["comparison"]["images"], often["images"]) == (3, 12)


def test_the_spot_check_of_a_moved_run_from_version_0_3(tmp_path):
    with tarfile.open(helpers.ROOT / "tests/stored/format1_runs.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    run = tmp_path / "finished"
    paths = [row["path"] for row in files.read_csv(run / "spot_check.csv")]
    files.write_csv(run / "spot_check.csv", ("path", "label"), [(path, path.split("/")[-2]) for path in paths])
    shutil.rmtree(tmp_path / "target")
    result, metrics = score(run, run / "spot_check.csv"), json.loads((run / "metrics.json").read_text())
    assert (result["images"], result["accuracy"]) == (len(paths), metrics["target_accuracy"])


def test_the_commands_pipe_predictions_that_read_back_as_a_list(finished_run, domains, tmp_path):
    folder = shutil.copytree(domains[1], tmp_path / "target")
    result = helpers.command("predict", *helpers.flags(model=finished_run, images=folder, output="/dev/stdout"))
    assert "24 images" in result.stderr
    (folder / "new.csv").write_text(result.stdout)
    result = helpers.command("evaluate", *helpers.flags(model=finished_run, images=folder / "new.csv"))
    assert "Accuracy: 100.00% on 24 images" in result.stdout and "Against source-only: " in result.stdout
