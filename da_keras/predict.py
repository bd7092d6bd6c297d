"""Labels images with a run directory or any of its exports.

python -m da_keras.predict --model=runs/camera --images=new/ --output=new.csv
"""

from pathlib import Path

from absl import flags

from da_keras.commands import cli, output


def main() -> None:
    values = flags.FLAGS
    cli.require_paths(model=values.model, images=values.images)
    cli.require(output=values.output)
    cli.start_tensorflow()
    from da_keras.commands import inference

    path = Path(values.output).expanduser()
    labelled, unreadable = inference.predict(
        Path(values.model).expanduser(), values.images, path, cli.config_from_flags().places
    )
    note = f", and {unreadable} unreadable files without a label" if unreadable else ""
    print(f"Wrote {path}: {labelled} images{note}.", file=output.screen(path))


if __name__ == "__main__":
    flags.DEFINE_string("model", "", "A run directory, a .keras file, a SavedModel, or an ONNX or LiteRT file.")
    flags.DEFINE_string("images", "", "A folder, a list file, one image or tfds:<name>.")
    flags.DEFINE_string("output", "", "The CSV file to write: path,label,confidence,known.")
    cli.define_flags("cache_dir", "data_dir")
    cli.run(main)
