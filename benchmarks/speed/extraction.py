"""The table of files to features: each side's rate, and how near it comes to its own float32."""

import statistics
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.timing import call
from da_keras.features import environment

OURS, OPENVINO = "Ours", "OpenVINO, int8 weights"
_CALIBRATION = 32


def _cosines(found: Path, exact: Path) -> np.ndarray:
    a, b = np.load(found), np.load(exact)
    return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def prepare(backbone: str, paths: list[str], models: Path, peer_python: str) -> None:
    """Converts the model for OpenVINO, once. The last of `paths` calibrate it."""
    if not (models / "static.bin").exists():
        models.mkdir(parents=True, exist_ok=True)
        call(peer_python, "openvino_peer", "prepare", backbone=backbone, paths=paths[-_CALIBRATION:], folder=models)


def table(backbone: str, paths: list[str], rounds: int, models: Path, peer_python: str, work: Path) -> dict[str, float]:
    """Prints it, and returns each side's images a second."""
    ours, torch = (sys.executable, "ours"), (peer_python, "peer")
    sides: dict[str, tuple[tuple[str, str], dict[str, Any]]] = {
        OURS: (ours, {"backbone": backbone}),
        "Ours, `--exact_features`": (ours, {"backbone": backbone, "exact": True}),
        "PyTorch, float32": (torch, {"backbone": backbone, "tuned": False}),
        "PyTorch, bfloat16": (torch, {"backbone": backbone, "tuned": True}),
        "OpenVINO": ((peer_python, "openvino_peer"), {"model": models / "plain.xml"}),
        OPENVINO: ((peer_python, "openvino_peer"), {"model": models / "weights.xml"}),
        "OpenVINO, static int8": ((peer_python, "openvino_peer"), {"model": models / "static.xml"}),
    }
    if not environment.cpu_has("AVX512BF16"):
        del sides["PyTorch, bfloat16"]
    outs = [work / f"{i}.npy" for i in range(len(sides))]
    turns = [
        [
            call(*side, "features", paths=paths, out=out, **more)
            for (side, more), out in zip(sides.values(), outs, strict=True)
        ]
        for _ in range(rounds)
    ]
    usages = dict(zip(sides, zip(*turns, strict=True), strict=True))
    rates = {name: len(paths) / statistics.median(turn.seconds for turn in usages[name]) for name in sides}
    print(
        f"| {len(paths)} files, `{backbone}` | Images a second | Ours over it | Mean cosine | Least | Peak memory, GB |"
    )
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name, out in zip(sides, outs, strict=True):
        cosines = _cosines(out, outs[1 if name.startswith(OURS) else 2])
        speed, fidelity = (
            f"{rates[name]:.1f} | {rates[OURS] / rates[name]:.2f}",
            f"{cosines.mean():.4f} | {cosines.min():.3f}",
        )
        print(f"| {name} | {speed} | {fidelity} | {usages[name][0].gigabytes:.1f} |", flush=True)
    return rates
