"""File size and latency of each backbone's exports, which also verifies them with their pretrained weights.

python -m benchmarks.exports --images=data/office31/webcam
"""

import tempfile
from pathlib import Path

from absl import flags

from da_keras.runs import cli
from da_keras.runs.config import NO_WEIGHTS, Config

_CLASSES = 31
_CALIBRATION_IMAGES = 4


def measure(config: Config, images: list[Path], folder: Path, repeats: int) -> list[list[str]]:
    from da_keras.backbones.backbone import Backbone
    from da_keras.classifier import model as classifier
    from da_keras.classifier import runtimes
    from da_keras.data.classes import Classes
    from da_keras.data.decode import decode
    from da_keras.export import onnx_model, publish, saved_model, verification
    from da_keras.methods.task import Tower

    backbone = Backbone(config)
    head = backbone.new_head(backbone.frozen_trunk.output_shape[-1], _CLASSES)
    model = classifier.assemble(Tower(head), backbone, Classes(tuple(map(str, range(_CLASSES)))), 1.0)
    paths = {"SavedModel": folder / "1", "ONNX": folder / "model.onnx", "int8": folder / "int8.onnx"}
    saved_model.write(model, paths["SavedModel"])
    onnx_model.write(model, paths["ONNX"])
    onnx_model.write_int8(paths["ONNX"], paths["int8"], map(decode, images))
    reference = verification.Reference(runtimes.from_keras(model), images[:1])
    rows = []
    for name, path in paths.items():
        runtime = runtimes.open_model(path)
        if name != "int8":
            reference.verify(name, runtime)
        latencies = verification.latency_ms(runtime, 1, 3), verification.latency_ms(runtime, 32, repeats)
        rows.append(
            [
                f"`{config.backbone}`",
                name,
                f"{publish.size(path) / 1e6:.1f}",
                *(f"{ms:.0f}" if ms > 10 else f"{ms:.1f}" for ms in latencies),
            ]
        )
    return rows


def main() -> None:
    values = flags.FLAGS
    cli.require_paths(images=values.images)
    cli.start_tensorflow()
    from da_keras.backbones.presets import PRESETS
    from da_keras.data import folders

    images = [entry.path for entry in folders.find_images(Path(values.images))[:_CALIBRATION_IMAGES]]
    print("| Backbone | Format | MB | Batch 1, ms | Batch 32, ms |\n| --- | --- | ---: | ---: | ---: |")
    for name in values.backbones or PRESETS:
        config = Config(backbone=name, weights=NO_WEIGHTS if name in values.untrained else "")
        with tempfile.TemporaryDirectory() as folder:
            for row in measure(config, images, Path(folder), values.repeats):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    flags.DEFINE_string("images", "", "A folder of images to verify and calibrate on.")
    flags.DEFINE_list("backbones", [], "Default: all.")
    flags.DEFINE_list("untrained", [], "Backbones to measure with random weights, which cost the same.")
    flags.DEFINE_integer("repeats", 3, "Timed calls at batch 32.", lower_bound=1)
    cli.run(main)
