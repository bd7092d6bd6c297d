"""The labelling loop, on a camera whose colours are those of the wrong classes."""

import json
import shutil

import pytest

import da_keras
from da_keras import UserError, files
from da_keras.annotation.answers import Answers
from tests import helpers
from tests.helpers import FROZEN, fill_in, predictions


@pytest.fixture(scope="module")
def misread(tmp_path_factory):
    root = tmp_path_factory.mktemp("misread")
    helpers.draw_domain(root / "source", 0, ("a", "b", "c"))
    helpers.draw_domain(root / "target", 1, ("b", "c", "a"), count=15, dim=True)
    assert adapt(root, export="saved_model")["target_accuracy"] < 40
    return root


@pytest.fixture
def root(misread, tmp_path):
    return shutil.copytree(misread, tmp_path / "moved")


def adapt(root, run="run", **settings):
    return da_keras.adapt(root / "source", root / "target", root / run, **{**FROZEN, "steps": 150, **settings})


def paths(table):
    return [row["path"] for row in files.read_csv(table)]


def test_rounds_add_up_and_lose_nothing(root, monkeypatch):
    run, asked = root / "run", root / "run/to_label.csv"
    monkeypatch.setattr("da_keras.commands.job.fit", lambda *_: pytest.fail("A finished run was fitted again."))
    first = fill_in(asked, asked, 9)
    filled = asked.read_bytes()
    (run / "predictions.csv").write_text("path,label\ncorrected.jpg,a\n")
    metrics = adapt(root, labels=asked, export="saved_model")
    assert metrics["target_accuracy"] > 90 and metrics["scores"]["adapted"]["images"] == 45 - 9
    assert (run / "kept/to_label.1.csv").read_bytes() == filled
    assert "corrected.jpg" in (run / "kept/predictions.1.csv").read_text()
    assert sorted(path.name for path in (run / "export/saved_model").iterdir()) == ["1", "2"]
    assert not set(first) & set(paths(asked))

    model = files.sha256(run / "model.keras")
    assert adapt(root, labels=asked) == adapt(root) == metrics
    assert files.sha256(run / "model.keras") == model

    second = fill_in(asked, root / "second.csv", 3)
    assert adapt(root, labels=root / "second.csv")["scores"]["adapted"]["images"] == 45 - 12
    assert sorted(paths(run / "taught.csv")) == sorted(first + second)
    assert all(predictions(run)[path]["label"] == path[0] for path in first + second)

    monkeypatch.undo()
    adapt(root, "at_once", labels=run / "taught.csv")
    helpers.assert_same_weights(run, root / "at_once")


def test_the_spot_check_measures_and_teaches_nothing(root):
    run = root / "run"
    before = adapt(root), predictions(run)
    drawn = fill_in(run / "spot_check.csv", run / "spot_check.csv")
    assert all(path.startswith(str(root)) for path in drawn)
    assert not {path.removeprefix(f"{root}/target/") for path in drawn} & set(paths(run / "to_label.csv"))
    metrics = adapt(root, labels=run / "spot_check.csv")
    assert [row["label"] for row in predictions(run).values()] == [row["label"] for row in before[1].values()]
    assert metrics["spot_check"]["images"] == 15 and metrics["spot_check"]["accuracy"] < 50
    assert metrics["mean_confidence"] < before[0]["mean_confidence"] - 5
    assert not (run / "taught.csv").exists()


def test_a_mistake_in_the_labels_changes_nothing(root):
    fill_in(root / "run/to_label.csv", root / "typo.csv", 2, lambda path: "aa")
    before = (root / "run/metrics.json").read_text()
    with pytest.raises(UserError, match="line 2"):
        adapt(root, labels=root / "typo.csv")
    with pytest.raises(UserError, match="no labels yet"):
        adapt(root, labels=root / "run/to_label.csv")
    assert (root / "run/metrics.json").read_text() == before


def test_labels_teach_a_fine_tuned_mde(root):
    fill_in(root / "run/to_label.csv", root / "labels.csv", 9)
    assert adapt(root, "mde", method="mde", finetune=True, labels=root / "labels.csv")["target_accuracy"] > 80


def test_target_images_copied_into_the_source_teach_and_are_not_scored(root):
    for image in sorted(root.glob("target/*/*"))[::5]:
        shutil.copy(image, root / "source" / image.parent.name / f"camera_{image.name}")
    metrics = adapt(root, "copied")
    assert len(json.loads((root / "copied/run.json").read_text())["strays"]) == 9
    assert metrics["target_accuracy"] > 90 and metrics["scores"]["adapted"]["images"] == 45 - 9


def test_which_labels_measure():
    spot_check, asked, none = list("abcdefghij"), list("klmnopqrst"), Answers({}, {})

    def add(answers, images):
        return answers.adding(dict.fromkeys(images, "x"), spot_check, asked)

    both = add(none, "abcdfklmnp")
    assert (set(both.checked), set(both.taught), both.skipped) == (set("abcdf"), set("klmnp"), {"o"})
    assert set(add(none, "dj").checked) == set("dj")
    own_choice = add(none, "djxyz")
    assert (own_choice.checked, own_choice.skipped) == ({}, set())
    assert set(add(own_choice, "abcd").checked) == set("abc")
    assert "f" not in add(both, "fxyz").taught
