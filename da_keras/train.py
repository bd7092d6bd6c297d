"""Adapts a classifier from labelled source images to unlabelled target images, and exports it.

python -m da_keras.train --source=catalogue/ --target=camera/ --run_dir=runs/camera
"""

from da_keras.commands import cli


def main() -> None:
    config = cli.config_from_flags()
    config.check_paths()
    cli.start_tensorflow()
    from da_keras.commands import job

    metrics = job.adapt(**cli.given_flags())
    if metrics is None:
        return
    if metrics["target_accuracy"] is not None:
        print(f"Target accuracy, {metrics['baseline']}: {metrics['source_only_target_accuracy']:.1f}%")
        print(f"Target accuracy, {metrics['method']}: {metrics['target_accuracy']:.1f}%")
    print(f"Verdict: {metrics['verdict']}")
    low, high = metrics.get("accuracy_range", (None, None))
    if low is not None:  # A run of format 1 has none.
        print(f"{'Measured' if metrics['measured'] else 'Expected'} accuracy: {low:.0f}% to {high:.0f}%")
        print(*(f"Warning: {alarm}" for alarm in metrics["alarms"]), f"Next: {metrics['next_step']}", sep="\n")
    print(f"Results are in {config.run_dir}")


if __name__ == "__main__":
    cli.define_flags()
    cli.run(main)
