"""Kills runs, and then a round of labels on each, with SIGKILL at random moments, and compares them once resumed.

python -m benchmarks.kill_runs [--runs=20] [flags of train]
"""

import argparse
import contextlib
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from da_keras import files
from da_keras.classifier.metadata import model_id

SMALL_JOB = (
    "--source=tfds:printed_digits:train[:200]",
    "--target=tfds:handwritten_digits:train[:200]",
    "--backbone=small_cnn",
    "--image_size=14",
    "--steps=150",
    "--batch_size=16",
    "--export=",
)


def train(folder: Path, flags: list[str], kill_after: float | None = None) -> float:
    """Returns the seconds that it took."""
    command = [sys.executable, "-m", "da_keras.train", *SMALL_JOB, *flags, f"--run_dir={folder}"]
    start = time.monotonic()
    with contextlib.suppress(subprocess.TimeoutExpired):  # On which the process is killed.
        if (result := subprocess.run(command, capture_output=True, text=True, timeout=kill_after)).returncode:
            sys.exit(result.stderr)
    return time.monotonic() - start


def outcome(folder: Path) -> tuple[str, str]:
    return model_id(folder / "model.keras"), files.sha256(folder / "predictions.csv")


def is_one_version(folder: Path) -> bool:
    """Whether all that names a model names the one that is there."""
    naming = filter(Path.exists, (folder / name for name in ("metrics.json", "evidence.json", "report.html")))
    return all(model_id(folder / "model.keras") in path.read_text(encoding="utf-8") for path in naming)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    arguments, flags = parser.parse_known_args()
    moments, sound = random.Random(0), 0
    with tempfile.TemporaryDirectory() as root:
        undisturbed, labels = Path(root, "undisturbed"), Path(root, "labels.csv")
        train(Path(root, "cold"), flags)
        steps = {"run": (flags, train(undisturbed, flags), outcome(undisturbed))}
        rows = list(files.read_csv(undisturbed / "predictions.csv"))[:20]
        files.write_csv(labels, ("path", "label"), [(row["path"], row["label"]) for row in rows])
        flags = [*flags, f"--labels={labels}"]
        steps["round"] = flags, train(undisturbed, flags), outcome(undisturbed)
        for i in range(arguments.runs):
            for name, (flags, seconds, expected) in steps.items():
                folder, moment = Path(root, str(i)), moments.uniform(0.3, 1) * seconds
                train(folder, flags, moment)
                is_whole = is_one_version(folder)
                train(folder, flags)
                sound += (same := is_whole and outcome(folder) == expected)
                print(f"{name} killed after {moment:4.1f} s: {'identical' if same else 'DIFFERENT'}", flush=True)
    print(f"{sound} of {2 * arguments.runs} identical")
    sys.exit(sound != 2 * arguments.runs)


if __name__ == "__main__":
    main()
