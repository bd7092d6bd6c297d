"""Time and peak memory of a whole default run at the size of Office-31, and at ten times that. For Linux.

python -m benchmarks.scale --data_dir=data/
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from absl import flags
from PIL import Image

from da_keras.commands import cli
from da_keras.errors import UserError

_DOMAINS = {"amazon": "source", "dslr": "target", "webcam": "target"}
_COPIES = 10
_SIDE = 64


def _write_sets(office: Path, folder: Path) -> None:
    """`1/` gets one small crop of every image, and `10/` ten different ones."""
    for domain, role in _DOMAINS.items():
        for path in sorted((office / domain).rglob("*.jpg")):
            with Image.open(path) as image:
                image.draft("RGB", (2 * _SIDE,) * 2)
                small = image.convert("RGB").resize((_SIDE + _COPIES,) * 2)
            for copies in (1, _COPIES):
                place = folder / str(copies) / role / path.parent.name
                place.mkdir(parents=True, exist_ok=True)
                for i in range(copies):
                    small.crop((i, i, i + _SIDE, i + _SIDE)).save(place / f"{domain}_{path.stem}_{i}.jpg")


def _measure(folder: Path) -> tuple[float, float]:
    """The seconds and gigabytes of one run with an empty cache."""
    paths = {name: folder / name for name in ("source", "target", "run_dir", "cache_dir")}
    settings = [*(f"--{name}={path}" for name, path in paths.items()), "--backbone=small_cnn", "--nofinetune"]
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "da_keras.train", *settings], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise UserError("The run failed; see its messages above.")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    office = Path(flags.FLAGS.data_dir, "office31")
    cli.require_paths(data_dir=str(office))
    with tempfile.TemporaryDirectory() as root:
        _write_sets(office, Path(root))
        print("| Images | Seconds | Peak memory, GB |\n| ---: | ---: | ---: |")
        for folder in (Path(root, "1"), Path(root, str(_COPIES))):
            count = sum(1 for _ in folder.rglob("*.jpg"))
            print("| {:,} | {:.0f} | {:.1f} |".format(count, *_measure(folder)), flush=True)


if __name__ == "__main__":
    flags.DEFINE_string("data_dir", "", "A folder with office31/.")
    cli.run(main)
