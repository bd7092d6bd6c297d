"""Kills runs with SIGKILL at random moments, resumes them, and compares them with an undisturbed run.

python -m benchmarks.kill_runs [--runs=20] [flags of train]
"""

import argparse
import hashlib
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from da_keras.commands import cli

SMALL_JOB = (
    "--source=tfds:printed_digits:train[:200]",
    "--target=tfds:handwritten_digits:train[:200]",
    "--backbone=small_cnn",
    "--image_size=14",
    "--steps=150",
    "--batch_size=16",
    "--export=",
    "--noreport",
)


def train(folder: Path, flags: list[str], kill_after: float | None = None) -> float:
    """Returns the seconds from the first file in the run directory to the end. `kill_after` counts from there too."""
    command = [sys.executable, "-m", "da_keras.train", *SMALL_JOB, *flags, f"--run_dir={folder}"]
    with tempfile.TemporaryFile("w+") as screen, subprocess.Popen(command, stdout=screen, stderr=screen) as process:
        while not folder.exists() and process.poll() is None:
            time.sleep(0.01)
        start = time.monotonic()
        try:
            if process.wait(kill_after):
                screen.seek(0)
                sys.exit(screen.read())
        except subprocess.TimeoutExpired:
            process.kill()
        return time.monotonic() - start


def outcome(folder: Path) -> str:
    from da_keras.classifier.model import load_classifier

    weights = b"".join(weight.tobytes() for weight in load_classifier(folder).model.get_weights())
    return hashlib.sha256(weights + (folder / "predictions.csv").read_bytes()).hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    arguments, flags = parser.parse_known_args()
    cli.start_tensorflow()
    moments, identical = random.Random(0), 0
    with tempfile.TemporaryDirectory() as root:
        seconds = min(train(Path(root, name), flags) for name in ("cold", "undisturbed"))
        expected = outcome(Path(root, "undisturbed"))
        for i in range(arguments.runs):
            folder, moment = Path(root, str(i)), moments.uniform(0, 0.85 * seconds)
            train(folder, flags, moment)
            newest = max(folder.glob("checkpoints/*/step-*"), key=lambda path: path.stat().st_mtime, default=None)
            train(folder, flags)
            identical += (same := outcome(folder) == expected)
            place = f"{newest.parent.name} {newest.stem}" if newest else "no checkpoint"
            print(f"killed after {moment:4.1f} s, {place}: {'identical' if same else 'DIFFERENT'}", flush=True)
    print(f"{identical} of {arguments.runs} identical")
    sys.exit(identical != arguments.runs)


if __name__ == "__main__":
    main()
