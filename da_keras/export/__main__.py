"""Exports a finished run as a new SavedModel version, as ONNX or for LiteRT, each verified before it is published.

python -m da_keras.export --run_dir=runs/camera
"""

from pathlib import Path

from absl import flags

from da_keras.commands import cli
from da_keras.errors import UserError


def main() -> None:
    values = flags.FLAGS
    config = cli.config_from_flags()
    cli.require_paths(run_dir=config.run_dir)
    if not config.export:
        raise UserError("--export names no format.")
    cli.start_tensorflow()
    from da_keras.commands import exporting

    manifest = exporting.export(config, values.images)
    for name, entry in manifest["exports"].items():
        print(f"{name}: {Path(config.run_dir, 'export', entry['path'])}")


if __name__ == "__main__":
    cli.define_flags("run_dir", "export", "int8", "cache_dir")
    flags.DEFINE_string("images", "", "Images to verify and calibrate on. Default: the run's target.")
    cli.run(main)
