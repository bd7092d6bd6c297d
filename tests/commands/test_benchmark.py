import pytest

from da_keras import files
from da_keras.commands.config import Config
from da_keras.commands.suite import published, runner, tables
from da_keras.methods import METHODS
from tests import helpers


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("office")
    for seed, name in enumerate(("amazon", "webcam")):
        helpers.draw_domain(root / name / "images", seed, ("bike", "mug"), 3)
    return root


def test_results_resume_and_follow_the_papers_order(data, tmp_path, monkeypatch):
    config = Config(backbone="small_cnn", finetune=False, image_size=16, steps=30, data_dir=str(data))
    arguments = config, "office31", ["W-A", "A-W"], ["source_only", "gfk"], [0, 1], tmp_path
    results = runner.run(*arguments)
    assert list(results["source_only"].items()) == [("A-W", [100, 100]), ("W-A", [100, 100])]
    monkeypatch.setattr(runner.pipeline, "fit", lambda *_: pytest.fail("A finished run was repeated."))
    assert runner.run(*arguments) == results


def test_tables(tmp_path):
    text = tables.write(tmp_path, "office31", "resnet50", {"source_only": {"A-W": [80, 82], "W-A": [60, 66]}})
    assert "| source_only (resnet50) | 81.0 ± 1.4 | 63.0 ± 4.2 | 72.0 ± 2.8 |" in text
    assert "| mde, quoted from the paper | 72.1 | 53.9 | - |" in text
    assert r"source\_only (resnet50) & 81.0 $\pm$ 1.4" in (tmp_path / "office31.tex").read_text()
    assert {row["origin"] for row in files.read_csv(tmp_path / "office31.csv")} == {"measured, resnet50", "quoted"}


def test_the_quoted_rows_add_up():
    for dataset, rows in published.FIGURES.items():
        assert {name.split()[0] for name in rows} <= set(METHODS)
        *figures, mean = map(float, rows["mde"].split())
        assert len(figures) == len(published.TASKS[dataset].split())
        assert sum(figures) / len(figures) == pytest.approx(mean, abs=0.06)


@pytest.mark.parametrize("file", sorted((helpers.ROOT / "flags").glob("*.cfg")), ids=lambda file: file.name)
def test_every_flagfile_parses(file):
    command = file.read_text().split()[3].removeprefix("da_keras.")
    result = helpers.command(
        command, f"--flagfile={file}", "--data_dir=absent", *["--run_dir=x"] * (command == "train")
    )
    assert helpers.messages(result.stderr) == ["Error: --data_dir: absent does not exist."]


def test_the_papers_setting_runs(data, tmp_path):
    small = helpers.flags(weights="none", image_size=67, steps=2, batch_size=4, tasks="A-W", seeds=0, methods="mde")
    result = helpers.command(
        "benchmark", "--flagfile=flags/office31_paper.cfg", f"--data_dir={data}", f"--output_dir={tmp_path}", *small
    )
    assert "| mde (alexnet, fine-tuned) |" in result.stdout, result.stderr
