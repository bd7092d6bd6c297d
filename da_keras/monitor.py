"""Says whether new images still look like those that a model was adapted to.

python -m da_keras.monitor --model=runs/camera --images=today/ --output=drift.json
"""

import sys
from pathlib import Path

from absl import flags

from da_keras.commands import cli


def main() -> None:
    values = flags.FLAGS
    cli.require_paths(model=values.model, images=values.images)
    cli.require(output=values.output)
    cli.start_tensorflow()
    from da_keras.commands import monitoring

    model, output = Path(values.model).expanduser(), Path(values.output).expanduser()
    result = monitoring.monitor(model, values.images, output, cli.config_from_flags().places)
    print(f"{result['summary']} The most unusual images: {result['page']}")
    if values.fail_on_drift and result["drift"]:
        sys.exit(2)


if __name__ == "__main__":
    flags.DEFINE_string("model", "", "A run directory, or a model inside one.")
    flags.DEFINE_string("images", "", "A folder, a list file or tfds:<name>, with about a hundred images or more.")
    flags.DEFINE_string("output", "", "The JSON file to write. A page with the most unusual images goes beside it.")
    flags.DEFINE_boolean("fail_on_drift", False, "Exit with status 2 on drift.")
    cli.define_flags("cache_dir", "data_dir")
    cli.run(main)
