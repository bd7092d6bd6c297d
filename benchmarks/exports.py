"""File size and latency of each backbone's exports, which also verifies them with their pretrained weights.

python -m benchmarks.exports --images=data/office31/webcam
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from absl import flags

from da_keras.commands import cli
from da_keras.data.entry import Entry

_CLASSES = 31
_CALIBRATION_IMAGES = 4


def measure(backbone_name: str, weights: str, images: list[Entry], stage: Path) -> Iterator[list[str]]:
    from da_keras.adaptation import Decision
    from da_keras.backbones.backbone import Backbone
    from da_keras.classifier import runtimes
    from da_keras.classifier.model import assemble
    from da_keras.data.classes import Classes
    from da_keras.export import folder, publish, verification
    from da_keras.features import memory
    from da_keras.training.heads import new_head
    from da_keras.training.tower import Tower

    backbone = Backbone(backbone_name, weights, layers=False)
    tower = Tower(new_head(backbone, backbone.frozen_trunk.output_shape[-1], _CLASSES))
    model = assemble(tower, Decision(None, 1.0), backbone, Classes(tuple(map(str, range(_CLASSES)))))
    reference = verification.Reference(model.runtime, images[:1])

    def row(name: str, path: Path) -> list[str]:
        memory.give_back()
        runtime = runtimes.open_model(path)
        gap = f"{reference.verify(name, runtime)['max_difference']:.0e}" if name in publish.WRITERS else ""
        latency = verification.latency_ms(runtime, 1, flags.FLAGS.repeats)
        return [f"`{backbone_name}`", name, f"{folder.size(path) / 1e6:.1f}", f"{latency:.1f}", gap]

    for name in flags.FLAGS.formats:
        publish.WRITERS[name].write(model, path := stage / folder.FILES.get(name, name))
        yield row(name, path)
        if name in publish.WITH_INT8:
            publish.write_int8(name, model, path, small := stage / folder.FILES[f"{name}_int8"], images)
            yield row(f"{name}, int8", small)


def main() -> None:
    values = flags.FLAGS
    cli.require_paths(images=values.images)
    cli.start_tensorflow()
    from da_keras.backbones import NO_WEIGHTS
    from da_keras.backbones.presets import PRESETS
    from da_keras.data import reading
    from da_keras.data.places import Places

    images = reading.find(values.images, Places())[0][:_CALIBRATION_IMAGES]
    print("| Backbone | Format | MB | ms an image | Off from Keras by |\n| --- | --- | ---: | ---: | ---: |")
    for name in values.backbones or PRESETS:
        with tempfile.TemporaryDirectory() as stage:
            for row in measure(name, NO_WEIGHTS if name in values.untrained else "", images, Path(stage)):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    flags.DEFINE_string("images", "", "A folder of images to verify and calibrate on.")
    flags.DEFINE_list("backbones", [], "Default: all.")
    flags.DEFINE_list("untrained", [], "Backbones to measure with random weights, which cost the same.")
    flags.DEFINE_list("formats", ["saved_model", "onnx", "tflite"], "The exports to measure.")
    flags.DEFINE_integer("repeats", 3, "Timed calls, of which the median is printed.", lower_bound=1)
    cli.run(main)
