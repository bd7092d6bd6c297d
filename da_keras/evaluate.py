"""Scores a model on labelled images. On a run's own target images it also compares with source-only.

python -m da_keras.evaluate --model=runs/camera --images=labelled/
python -m da_keras.evaluate --model=runs/camera --images=runs/camera/spot_check.csv
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from absl import flags

from da_keras import files
from da_keras.commands import cli, output
from da_keras.errors import UserError

_REASONS = {"no_label": "had no label", "taught": "taught the model", "unreadable": "cannot be read"}


def describe(result: dict[str, Any]) -> Iterator[str]:
    yield f"Accuracy: {result['accuracy']:.2f}% on {result['images']} images"
    if left_out := [f"{count} {_REASONS[reason]}" for reason, count in result["not_scored"].items() if count]:
        yield f"Not scored: {', '.join(left_out)}"
    copies = f" ({result['copies']} copies of other images add no evidence)" if result["copies"] else ""
    yield "95% interval: {:.1f}% to {:.1f}%".format(*result["interval"]) + copies
    yield f"Mean accuracy per class: {result['mean_class_accuracy']:.2f}%"
    if others := result.get("unknown_images"):
        yield f"Images of other classes: {others}, of which {result['unknown_caught']:.2f}% were answered unknown"
        if result["known_class_accuracy"] is not None:
            yield f"Mean accuracy per known class: {result['known_class_accuracy']:.2f}%"
            yield f"H-score: {result['h_score']:.2f}"
    yield f"Calibration error: {result['calibration_error']:.2f} points"
    yield f"Accuracy on the most confident 80%: {result['accuracy_at_80_coverage']:.2f}%"
    if comparison := result["comparison"]:
        yield f"Against {comparison['baseline']}: {comparison['summary']}"


def main() -> None:
    values = flags.FLAGS
    cli.require_paths(model=values.model, images=values.images)
    path = output.destination(Path(values.output).expanduser()) if values.output else None
    if path and output.has_content(path):
        raise UserError(f"--output: {values.output} exists already.")
    cli.start_tensorflow()
    from da_keras.commands import evaluating

    result = evaluating.evaluate(Path(values.model).expanduser(), values.images, cli.config_from_flags().places)
    print(*describe(result), sep="\n", file=output.screen(path))
    if path:
        files.write_json(path, result)


if __name__ == "__main__":
    flags.DEFINE_string("model", "", "A run directory, a .keras file, a SavedModel, or an ONNX or LiteRT file.")
    flags.DEFINE_string("images", "", "Class folders, a list file with labels, or tfds:<name>.")
    flags.DEFINE_string("output", "", "A new JSON file for the figures, with those of each class.")
    cli.define_flags("cache_dir", "data_dir")
    cli.run(main)
