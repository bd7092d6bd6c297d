"""Adapts a classifier from labelled source images to unlabelled target images, and exports it.

python -m da_keras.train --source=catalogue/ --target=camera/ --run_dir=runs/camera
"""

from da_keras.commands import cli
from da_keras.commands.resuming import Command
from da_keras.store.directory import RunDirectory


def main() -> None:
    command = Command.of(cli.given_flags())
    cli.start_tensorflow()
    from da_keras.commands import job, reporting

    if metrics := job.run(command):
        print(*reporting.lines(RunDirectory(command.config.run_dir), metrics), sep="\n")


if __name__ == "__main__":
    cli.define_flags()
    cli.run(main)
