"""Adapts a classifier from labelled source images to unlabelled target images, and exports it.

python -m da_keras.train --source=catalogue/ --target=camera/ --run_dir=runs/camera
"""

from da_keras.runs import cli


def main() -> None:
    config = cli.config_from_flags()
    config.check_paths()
    cli.start_tensorflow()
    from da_keras.runs import job

    metrics = job.adapt(**{"source": None, **cli.given_flags()})
    if metrics is None:
        return
    if metrics["target_accuracy"] is not None:
        print(f"Target accuracy, {metrics['baseline']}: {metrics['source_only_target_accuracy']:.1f}%")
        print(f"Target accuracy, {metrics['method']}: {metrics['target_accuracy']:.1f}%")
    print(f"Verdict: {metrics['verdict']}")
    print(f"Results are in {config.run_dir}")


if __name__ == "__main__":
    cli.define_flags()
    cli.run(main)
