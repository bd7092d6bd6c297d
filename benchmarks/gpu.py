"""Checks training, exact resume and export on the device that TensorFlow finds, and times it. It downloads nothing.

python -m benchmarks.gpu
"""

import dataclasses
import importlib.util
import json
import logging
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from PIL import Image

import da_keras
from da_keras.commands import cli
from da_keras.commands.config import Config
from da_keras.errors import UserError, brief, check_choice
from da_keras.progress import log

_COLOURS = ("red", "green", "blue")
_STEPS = 20
_LEAST_SIDE = 56


def _picture(rng: np.random.Generator, channel: int, side: int) -> np.ndarray:
    """Noise, in which the class is the strongest colour."""
    pixels = rng.integers(0, 100, (side // 8, side // 8, 3)) + 150 * np.eye(3)[channel]
    return np.asarray(Image.fromarray(pixels.astype(np.uint8)).resize((side, side)))


def draw(folder: Path, seed: int, per_class: int, side: int) -> Path:
    rng = np.random.default_rng(seed)
    for channel, name in enumerate(_COLOURS):
        (folder / name).mkdir(parents=True)
        for i in range(per_class):
            Image.fromarray(_picture(rng, channel, side)).save(folder / name / f"{i}.jpg")
    return folder


def trains_and_resumes(config: Config) -> list[str]:
    """Trains `mde`'s objective straight through, and again in two halves with a checkpoint between them."""
    from da_keras.commands.plan import Plan
    from da_keras.data.batches import Inputs
    from da_keras.terms import paper_terms
    from da_keras.training import devices
    from da_keras.training.learner import Learner
    from da_keras.training.recipe import Recipe
    from da_keras.training.trainer import Trainer

    plan, folder = Plan.of(dataclasses.replace(config, method="mde")), Path(config.cache_dir)
    whole, halves = Trainer(devices.discover()), Trainer(devices.discover(), folder / "halves", folder / "logs")
    rng, labels = np.random.default_rng(0), np.arange(8 * len(_COLOURS), dtype=np.int32) % len(_COLOURS)
    source, target = (np.stack([_picture(rng, int(label), plan.backbone.side) for label in labels]) for _ in range(2))
    recipe, weights = Recipe.of(vars(plan.config), plan.backbone, len(labels)), []
    learner = Learner(recipe, plan.backbone, whole)
    batches = learner.batches(Inputs(source, labels, target))
    for trainer, steps in ((whole, _STEPS), (halves, _STEPS // 2), (halves, _STEPS)):
        model = learner.adapter(learner.new_tower(len(_COLOURS)), paper_terms())
        trainer.fit(config.backbone, model, batches, steps, recipe.xla)
        weights.append(b"".join(weight.tobytes() for weight in model.tower.get_weights()))
    first, *_, last = whole.histories[config.backbone]["cross_entropy"].reshape(-1, 5).mean(axis=1)
    return [
        recipe.precision + (", XLA" if recipe.xla else ""),
        f"{'yes' if last < first else 'FAILED'}, loss {first:.2f} to {last:.2f}",
        "yes" if weights[0] == weights[2] else "FAILED",
    ]


def exports(config: Config) -> list[str]:
    """A whole run, which refuses an export that disagrees with its model."""
    da_keras.adapt(**vars(dataclasses.replace(config, method="source_only", steps=2, report=False)))
    return ["yes"]


def check(backbone: str, root: Path) -> list[str]:
    from da_keras.backbones.presets import PRESETS

    check_choice("backbones", backbone, PRESETS)
    side = next(size for size in PRESETS[backbone].sizes if size >= _LEAST_SIDE)
    settings: dict[str, Any] = {"weights": "none", "image_size": side, "steps": _STEPS, "batch_size": 8}
    settings |= {"run_dir": str(root / backbone), "cache_dir": str(root / "cache")}
    config = Config(source=(str(root / "source"),), target=(str(root / "target"),), backbone=backbone, **settings)
    cells = [f"`{backbone}`"]
    for part, width in ((trains_and_resumes, 3), (exports, 1)):
        try:
            cells += part(config)
        except Exception as error:  # One backbone's failure should not hide how the others do.
            log.error("%s: %s: %s", backbone, type(error).__name__, brief(error))
            cells += ["FAILED"] * width
    return cells


def speeds(root: Path, on_gpu: bool) -> list[list[str]]:
    """Each side runs in a process of its own, so that neither holds the card's memory while the other is timed."""

    def rate(images: int, side: str, work: str, **arguments: Any) -> str:
        command = [sys.executable, "-m", f"benchmarks.speed.{side}", work, json.dumps(arguments)]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        return "FAILED" if done.returncode else f"{images / json.loads(done.stdout.splitlines()[-1])['seconds']:.1f}"

    paths = [str(path) for path in draw(root / "large", 2, 340 if on_gpu else 16, 320).glob("*/*")]
    features = {"work": "features", "backbone": "resnet50", "paths": paths}
    step = {"work": "alexnet_step", "batch_size": 128 if on_gpu else 16, "repeats": 30 if on_gpu else 2}
    works: list[tuple[str, int, dict[str, Any], dict[str, Any]]] = [
        ("Files to features, `resnet50`", len(paths), features, {"weights": "none"}),
        ("AlexNet's step, {batch_size} + {batch_size} images".format(**step), 256 if on_gpu else 32, step, {}),
    ]
    has_peer = all(map(importlib.util.find_spec, ("torch", "transformers")))
    return [
        [
            title,
            rate(images, "ours", **work, **ours),
            rate(images, "peer", **work, tuned=True) if has_peer else "needs the torch extra",
        ]
        for title, images, work, ours in works
    ]


def main() -> None:
    cli.start_tensorflow()
    import tensorflow as tf

    from da_keras.commands.suite.tables import markdown
    from da_keras.training import devices

    devices.discover()
    log.setLevel(logging.WARNING)
    gpus = [tf.config.experimental.get_device_details(gpu) for gpu in tf.config.get_visible_devices("GPU")]
    print("Device:", ", ".join(gpu.get("device_name", "GPU") for gpu in gpus) or "CPU", end="\n\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        timed = speeds(root, bool(gpus))
        print(markdown(["Images a second", "Ours", "PyTorch, tuned"], timed), flush=True)
        for seed, role in enumerate(("source", "target")):
            draw(root / role, seed, 8, _LEAST_SIDE)
        checked = [check(backbone, root) for backbone in flags.FLAGS.backbones]
    print(markdown(["Backbone", "Settings", "Trains", "Resumes exactly", "Exports"], checked))
    if any("FAILED" in cell for row in (*timed, *checked) for cell in row):
        raise UserError("Some checks failed.")


if __name__ == "__main__":
    flags.DEFINE_list("backbones", ["alexnet", "dinov2_small"], "Which to check, with random weights.")
    cli.run(main)
