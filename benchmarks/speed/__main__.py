"""Times us and plain PyTorch in turn on the same work, on the CPU. It needs the `torch` extra and an idle machine.

python -m benchmarks.speed --data_dir=data/
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from da_keras.commands import cli

_WORKS = ("siglip2_base", "resnet50", "dinov2_small", "alexnet_step", "cold_run")


def _call(side: str, work: str, **arguments: Any) -> dict[str, float]:
    """The side's own figures. If it gives no `seconds`, they are those of its whole process."""
    python = flags.FLAGS.peer_python if side == "peer" else sys.executable
    command = [python, "-m", f"benchmarks.speed.{side}", work, json.dumps(arguments)]
    start = time.perf_counter()
    output = subprocess.check_output(command, text=True, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    return {"seconds": time.perf_counter() - start, **json.loads(output.splitlines()[-1])}


def _plan(name: str, office: Path, images: int) -> tuple[str, str, dict[str, Any]]:
    """A row's title, the function that both sides have for it, and its arguments."""
    source, target = office / "amazon/images", office / "webcam/images"
    if name == "cold_run":
        return "Cold Amazon→Webcam, `resnet50`", name, {"source": str(source), "target": str(target)}
    if name == "alexnet_step":
        return "AlexNet's step, 128 + 128 images", name, {"batch_size": 128}
    paths = sorted(str(path) for folder in (source, target) for path in folder.rglob("*.jpg"))
    sample = np.random.default_rng(0).permutation(paths)[:images].tolist()
    return f"{len(sample)} files to features, `{name}`", "features", {"backbone": name, "paths": sample}


def main() -> None:
    values = flags.FLAGS
    office = Path(values.data_dir, "office31")
    cli.require_paths(data_dir=str(office))
    peak = _call("peer", "peak", tuned=True)
    print(f"PyTorch's tuned matrix products reach {peak['gflops']:.0f} GFLOPS, in {peak['bits']} bits.\n")
    print("| Work | Ours, s | PyTorch tuned, s | PyTorch float32, s | Our speed over each |")
    print("| --- | ---: | ---: | ---: | ---: |")
    notes = []
    if peak["bits"] == 32:
        notes.append("\nThis processor has no bfloat16. Tuned extraction emulates it; the other rows use float32.")
    for name in values.works:
        title, work, arguments = _plan(name, office, values.images)
        peer: dict[str, bool] = {"emulate": True} if work == "features" else {}
        sides = [("ours", {}), ("peer", {"tuned": False, **peer}), ("peer", {"tuned": True, **peer})]
        rounds = [[_call(side, work, **arguments, **more) for side, more in sides] for _ in range(values.rounds)]
        ours, plain, tuned = (statistics.median(r["seconds"] for r in side) for side in zip(*rounds, strict=True))
        print(
            f"| {title} | {ours:.1f} | {tuned:.1f} | {plain:.1f} | {tuned / ours:.2f}, {plain / ours:.2f} |", flush=True
        )
        if work == "alexnet_step":
            terms, batch = (statistics.median(r[0][part] for r in rounds) / ours for part in ("terms", "input"))
            notes.append(f"\nOf our AlexNet step, the terms take {terms:.1%} and making a batch {batch:.1%}.")
    print(*notes)


if __name__ == "__main__":
    flags.DEFINE_string("data_dir", "", "A folder with office31/.")
    flags.DEFINE_multi_enum("works", list(_WORKS), list(_WORKS), "What to time.")
    flags.DEFINE_integer("images", 256, "Files to extract features from.", lower_bound=1)
    flags.DEFINE_integer("rounds", 3, "Turns of each side, of which the median counts.", lower_bound=1)
    flags.DEFINE_string("peer_python", sys.executable, "The Python that has PyTorch and transformers.")
    cli.run(main)
