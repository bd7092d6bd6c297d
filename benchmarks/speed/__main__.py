"""Times feature extraction, every command and the estimator on the CPU, beside the peers. It needs an idle machine.

python -m benchmarks.speed --data_dir=data/ --peer_python=peers/bin/python
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from absl import flags

from benchmarks.speed import commands, extraction
from benchmarks.speed.timing import call
from da_keras.commands import cli
from da_keras.data.places import default_cache

_TABLES = ("features", "commands", "cold", "scale", "layers", "step")
_LAYERED = ("siglip2_base", "dinov2_small", "resnet50", "mobilenet_v2", "mobilenet_v4")


def _cold(source: Path, target: Path, peer_rate: float, work: Path, backbone: str) -> None:
    """The peer's time is worked out from its rate, which leaves out its start."""
    places = {"source": source, "target": target, "run_dir": work / "run", "cache_dir": work / "cache"}
    ours, count = (
        commands.command("train", export="", backbone=backbone, **places),
        len(commands.images(source, target)),
    )
    print(f"A cold Amazon→Webcam run without exports takes {ours.seconds:.0f} seconds and {ours.gigabytes:.1f} GB.")
    peer = count / peer_rate
    print(f"{extraction.OPENVINO}, needs {peer:.0f} for the features alone: {peer / ours.seconds:.2f} times as long.")


def _layers(path: str) -> None:
    print("| Backbone | Pooled alone, ms | With inner layers, ms | More, % |\n| --- | ---: | ---: | ---: |")
    for name in _LAYERED:
        found = json.loads(call(sys.executable, "ours", "inner_layers", backbone=name, path=path).output)
        before, after = 1000 * found["without"], 1000 * found["with"]
        print(f"| `{name}` | {before:.1f} | {after:.1f} | {100 * (after / before - 1):.0f} |", flush=True)


def _step(peer_python: str) -> None:
    print("| AlexNet's step, 128 + 128 images, all losses | Seconds | Peak memory, GB |\n| --- | ---: | ---: |")
    sides = {"Ours": (sys.executable, "ours", {}), "PyTorch, tuned": (peer_python, "peer", {"tuned": True})}
    for name, (python, side, more) in sides.items():
        usage = call(python, side, "alexnet_step", batch_size=128, **more)
        print(f"| {name} | {usage.seconds:.1f} | {usage.gigabytes:.1f} |", flush=True)


def main() -> None:
    values = flags.FLAGS
    office, small = Path(values.data_dir, "office31"), [Path(values.data_dir, name) for name in values.pair]
    cli.require_paths(data_dir=str(office))
    os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    large = office / "amazon/images", office / "webcam/images"
    paths = np.random.default_rng(0).permutation(list(map(str, commands.images(*large)))).tolist()
    rates: dict[str, float] = {}
    for table in [
        name for name in _TABLES if name in values.tables or (name == "features" and "cold" in values.tables)
    ]:
        with tempfile.TemporaryDirectory() as folder:
            work, models = Path(folder), default_cache() / "peers" / values.backbone
            if table == "features":
                extraction.prepare(values.backbone, paths, models, values.peer_python)
                sample = paths[: values.images]
                rates = extraction.table(values.backbone, sample, values.rounds, models, values.peer_python, work)
            elif table == "commands":
                commands.table([(small[0], small[1])], work, backbone=values.backbone)
            elif table == "cold":
                _cold(*large, rates[extraction.OPENVINO], work, values.backbone)
            elif table == "scale":
                commands.table(commands.crops(office, work), work, backbone="small_cnn", finetune=False)
            elif table == "layers":
                _layers(paths[0])
            else:
                _step(values.peer_python)
        print(flush=True)


if __name__ == "__main__":
    flags.DEFINE_string("data_dir", "", "A folder with office31/ and the --pair.")
    flags.DEFINE_multi_enum("tables", list(_TABLES[:2]), list(_TABLES), "What to time. Repeatable.")
    flags.DEFINE_enum("backbone", "siglip2_base", ["siglip2_base", "dinov2_small", "resnet50"], "The peers have these.")
    _PAIR = "rock_paper_scissors/green_table,rock_paper_scissors/phone"
    flags.DEFINE_list("pair", _PAIR, "The source and target of the commands' table, both in class folders.")
    flags.DEFINE_integer("images", 32, "Files to extract features from.", lower_bound=1)
    flags.DEFINE_integer("rounds", 1, "Turns of each side at that, of which the median counts.", lower_bound=1)
    flags.DEFINE_string("peer_python", sys.executable, "The Python that has PyTorch, transformers, OpenVINO and NNCF.")
    cli.run(main)
