"""A camera that does not move: its frames are near copies, and yet each has its own class."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

import da_keras
from da_keras import files
from da_keras.commands.config import Config
from da_keras.commands.evaluating import evaluate
from da_keras.commands.monitoring import monitor
from tests.helpers import FROZEN, fill_in, predictions

SETTINGS = {**FROZEN, "image_size": 32}
SIDE = 96


def view(seed):
    blocks = np.random.default_rng(seed).integers(60, 160, (24, 24, 1), np.uint8).repeat(3, axis=2)
    return Image.fromarray(blocks).resize((SIDE, SIDE), Image.Resampling.BICUBIC)


def shoot(folder, views, marked, seed, mark, play=0):
    """One frame of each view, which is shifted by up to `play` pixels. The first `marked` get the mark."""
    rng = np.random.default_rng(seed)
    for number, picture in enumerate(views):
        name = "marked" if number < marked else "plain"
        if name == "marked":
            mark(ImageDraw.Draw(picture := picture.copy()), rng)
        pixels = np.roll(picture, rng.integers(-play, play + 1, 2), (0, 1)) + rng.normal(0, 2, (SIDE, SIDE, 3))
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name / f"{seed}_{number}.png")
    return folder


def scratch(draw, rng):
    draw.line([30, rng.integers(30, 66), 66, rng.integers(30, 66)], (255, 30, 30), 4)


def open_gate(draw, rng):
    draw.rectangle([40, 50, 56, 70], (20, 20, 20))


def is_right(run):
    return np.array([row["label"] == path.split("/")[0] for path, row in predictions(run).items()])


def test_scratches_on_a_part_in_a_fixture_are_told_apart_labelled_and_measured(tmp_path):
    source = shoot(tmp_path / "source", [view(seed) for seed in range(1, 41)], 20, 0, scratch)
    target, run = shoot(tmp_path / "target", [view(0)] * 120, 40, 1, scratch, play=2), tmp_path / "run"
    da_keras.adapt(source, target, run, **SETTINGS)
    assert is_right(run).mean() > 0.95
    taught, checked = (fill_in(run / f"{name}.csv", tmp_path / f"{name}.csv") for name in ("to_label", "spot_check"))
    assert len(taught) >= 20 and len(checked) >= 20
    metrics = da_keras.adapt(run_dir=run, labels=tmp_path / "spot_check.csv")
    assert metrics["spot_check"]["images"] == len(checked)


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    """Open in 10 of 50 frames, with four labels of each state. The source shows nothing like it."""
    root = tmp_path_factory.mktemp("gate")
    source = shoot(root / "source", [view(seed) for seed in range(1, 21)], 10, 0, scratch)
    target = shoot(root / "target", [view(0)] * 50, 10, 1, open_gate)
    rows = [(f"{name}/1_{first + i}.png", name) for name, first in (("marked", 0), ("plain", 10)) for i in range(4)]
    files.write_csv(root / "labels.csv", ("path", "label"), rows)
    da_keras.adapt(source, target, root / "run", **SETTINGS, labels=root / "labels.csv")
    return root / "run"


def test_four_labels_of_each_state_teach_a_gate(gate):
    assert is_right(gate).all()


def test_the_next_day_is_evaluated_image_by_image(gate, tmp_path):
    result = evaluate(gate, str(shoot(tmp_path, [view(0)] * 60, 15, 2, open_gate)), Config().places)
    assert (result["images"], result["accuracy"]) == (60, 100)


def test_the_next_day_is_no_drift_and_a_turned_camera_is(gate, tmp_path):
    for seed, drift in ((0, False), (99, True)):
        day = shoot(tmp_path / str(seed), [view(seed)] * 60, 12, 2, open_gate)
        result = monitor(gate, str(day), tmp_path / "drift.json", Config().places)
        assert result["drift"] == drift and result["scenes"] > 30
