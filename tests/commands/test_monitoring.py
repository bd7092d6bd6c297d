import json

import pytest
from PIL import Image

from da_keras.commands.config import Config
from da_keras.commands.monitoring import monitor
from da_keras.errors import UserError
from tests import helpers


@pytest.fixture
def places():
    return Config().places


def test_one_class_of_the_same_camera_is_no_drift_and_a_dark_image_is_shown_first(finished_run, tmp_path, places):
    folder = helpers.draw_domain(tmp_path / "new", seed=5, classes=helpers.CLASSES[:1], count=40, dim=True)
    Image.new("RGB", (24, 20)).save(folder / "<b>night.png")
    (folder / "half written.jpg").write_bytes(b"\xff\xd8\xff")
    result = monitor(finished_run / "export/model.onnx", str(folder), tmp_path / "out/today.json", places)
    assert result == json.loads((tmp_path / "out/today.json").read_text())
    assert result["drift"] is False and result["images"] == 41 and len(result["unreadable"]) == 1
    assert result["class_shares_changed"] and result["class_shares"][0]["label"] == helpers.CLASSES[0]
    assert result["most_unusual"][0]["path"] == "<b>night.png"
    page = (tmp_path / "out/today.html").read_text()
    assert page.count("data:image/jpeg") == 24 and "<script>" not in page and "&lt;b&gt;night" in page


def test_the_command_finds_darkness_and_replaces_its_own_result(finished_run, domains, tmp_path, places):
    output = tmp_path / "drift.json"
    assert not monitor(finished_run, str(domains[1]), output, places)["drift"]
    for i, path in enumerate(domains[1].glob("*/*")):
        Image.open(path).point(lambda value: value // 4).save(tmp_path / f"{i}.png")
    done = helpers.command("monitor", *helpers.flags(model=finished_run, images=tmp_path, output=output))
    assert done.returncode == 0 and done.stdout.startswith("Drift: ") and done.stdout.count("\n") == 1, done.stderr
    assert json.loads(output.read_text())["drift"] is True


def test_no_other_file_is_replaced(run_copy, domains, places):
    before = {path: path.read_bytes() for path in run_copy.iterdir() if path.is_file()}
    for name in ("metrics.json", "report.json", "predictions.csv"):
        with pytest.raises(UserError, match="--output"):
            monitor(run_copy, str(domains[1]), run_copy / name, places)
    assert before == {path: path.read_bytes() for path in run_copy.iterdir() if path.is_file()}


def test_a_model_without_a_reference_says_what_to_do(run_copy, domains, tmp_path, places):
    (run_copy / "reference.npz").unlink()
    with pytest.raises(UserError, match="Repeat its train command"):
        monitor(run_copy / "model.keras", str(domains[1]), tmp_path / "drift.json", places)
    alone = (run_copy / "model.keras").rename(tmp_path / "model.keras")
    with pytest.raises(UserError, match=r"reference\.npz in one folder"):
        monitor(alone, str(domains[1]), tmp_path / "drift.json", places)
