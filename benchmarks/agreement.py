"""How often a run's exports, given the target's raw files, repeat the labels in its predictions.csv.

python -m benchmarks.agreement runs/aw
"""

import sys
from pathlib import Path

import numpy as np

from da_keras import files
from da_keras.runs import cli


def main(run_dir: Path) -> None:
    cli.start_tensorflow()
    from da_keras.classifier import runtimes
    from da_keras.data.decode import decode
    from da_keras.runs.directory import read_record

    target, rows = Path(read_record(run_dir)["paths"]["target"]), list(files.read_csv(run_dir / "predictions.csv"))
    for name in ("saved_model", "model.onnx"):
        runtime, same, gaps = runtimes.open_model(run_dir / "export" / name), [], []
        for row in rows:
            path = target / row["path"]
            if runtime.from_bytes:
                (p,) = runtime.from_bytes([path.read_bytes()])["probabilities"]
            else:
                (p,) = runtime.probabilities(decode(path)[None])
            same.append(runtime.classes.names[p.argmax()] == row["label"])
            gaps.append(abs(p.max() - float(row["confidence"])))
        print(f"{name}: {sum(same)} of {len(rows)} labels agree; confidence differs by at most {np.max(gaps):.1e}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
