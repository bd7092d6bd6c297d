"""The examples in the docs, and the notebook with the demo in it, run."""

import json
import re

import nbclient
import nbformat
import pytest

from da_keras.backbones.presets import PRESETS
from da_keras.methods import METHODS
from da_keras.runs.config import Config
from tests import helpers


@pytest.mark.parametrize(
    ("page", "score", "least"), [("extending", "target_accuracy", 90), ("python", "accuracy", 0.9)]
)
def test_examples(page, score, least, domains, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, folder in zip(("catalogue", "camera"), domains, strict=True):
        (tmp_path / name).symlink_to(folder)
    monkeypatch.setitem(METHODS, "mean_gap", None)
    monkeypatch.setitem(PRESETS, "one_layer", None)
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (helpers.ROOT / f"docs/{page}.md").read_text(), re.DOTALL):
        exec(code, names)
    assert names["metrics"][score] > least


def test_every_flag_is_documented():
    page = (helpers.ROOT / "docs/commands.md").read_text()
    assert [name for name in Config.__dataclass_fields__ if not re.search(f"`--(no)?{name}`", page)] == []


def test_the_notebook_runs_and_the_demo_gains_ten_points(tmp_path):
    notebook = nbformat.read(helpers.ROOT / "colab/da_keras.ipynb", 4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)
    outputs = json.dumps([cell.get("outputs") for cell in notebook.cells])
    assert outputs.count("with confidence") == 5 and "t-SNE" in outputs
    metrics = json.loads((tmp_path / "runs/notebook/metrics.json").read_text())
    assert metrics["target_accuracy"] >= metrics["source_only_target_accuracy"] + 10
    demo = {line for line in (helpers.ROOT / "flags/demo.cfg").read_text().splitlines() if line.startswith("--")}
    assert demo <= set((tmp_path / "runs/notebook/flags.cfg").read_text().splitlines())
