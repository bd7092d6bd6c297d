"""How often a run's exports, given the target's raw files, repeat the labels in its predictions.csv.

python -m benchmarks.agreement runs/aw
"""

import contextlib
import json
import sys
from pathlib import Path

import numpy as np

from da_keras import files
from da_keras.commands import cli


def main(run_dir: Path) -> None:
    cli.start_tensorflow()
    import tensorflow as tf

    from da_keras.classifier import runtimes
    from da_keras.data import reading
    from da_keras.data.places import Places
    from da_keras.export.folder import MANIFEST
    from da_keras.store.directory import RunDirectory

    run = RunDirectory(run_dir)
    if len(targets := run.record()["paths"]["target"]) > 1:
        sys.exit("This takes a run with one target.")
    by_name = {entry.name: entry for entry in reading.find(targets[0], Places())[0]}
    rows = list(files.read_csv(run.predictions))
    entries, labels = [by_name[row["path"]] for row in rows], np.array([row["label"] for row in rows])
    confidence = np.array([row["confidence"] for row in rows], float)
    for name, export in json.loads((run.export / MANIFEST).read_text(encoding="utf-8"))["exports"].items():
        runtime = runtimes.open_model(run.export / export["path"])
        p = runtime.predict(entries).probabilities
        for i, entry in enumerate(entries):
            if runtime.from_bytes:
                with contextlib.suppress(tf.errors.InvalidArgumentError):  # A file that it refuses goes as pixels.
                    (p[i],) = runtime.from_bytes([entry.read_bytes()])["probabilities"]
        same, gap = np.sum(np.array(runtime.names)[p.argmax(1)] == labels), np.abs(p.max(1) - confidence).max()
        print(f"{name}: {same} of {len(rows)} labels agree; confidence differs by at most {gap:.1e}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
