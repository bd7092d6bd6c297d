"""Scores a model on labelled images. On a run's own target images it also compares with source-only.

python -m da_keras.evaluate --model=runs/camera --images=labelled/
python -m da_keras.evaluate --model=runs/camera --images=runs/camera/spot_check.csv
"""

from pathlib import Path

from absl import flags

from da_keras.errors import UserError
from da_keras.runs import cli


def main() -> None:
    values = flags.FLAGS
    cli.require_paths(model=values.model, images=values.images)
    output = Path(values.output).expanduser()
    if values.output and output.exists():
        raise UserError(f"--output: {output} exists already.")
    cli.start_tensorflow()
    from da_keras import files
    from da_keras.runs import inference

    result = inference.evaluate(Path(values.model).expanduser(), values.images, cli.config_from_flags().places)
    print(f"Accuracy: {result['accuracy']:.2f}% on {result['images']} images")
    print(f"Mean accuracy per class: {result['mean_class_accuracy']:.2f}%")
    print(f"Calibration error: {result['calibration_error']:.2f} points")
    print(f"Accuracy on the most confident 80%: {result['accuracy_at_80_coverage']:.2f}%")
    if comparison := result["comparison"]:
        print(f"Against source-only: {comparison['summary']}")
    if values.output:
        files.write_json(output, result)


if __name__ == "__main__":
    flags.DEFINE_string("model", "", "A run directory, a .keras file, a SavedModel or an ONNX file.")
    flags.DEFINE_string("images", "", "Class folders, a list file with labels, or tfds:<name>.")
    flags.DEFINE_string("output", "", "A new JSON file for the figures, with those of each class.")
    cli.define_flags("cache_dir", "data_dir")
    cli.run(main)
