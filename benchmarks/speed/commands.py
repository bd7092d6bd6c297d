"""The table of every command and the estimator, in the order of a run's life. Each is a whole process."""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks.speed.timing import Usage, call, process
from da_keras import files

_RUN = "run"
_LABELS = 50
_COPIES = 10
_SIDE = 64
_BARE = """
import sys, numpy, onnxruntime, PIL.Image
image = numpy.asarray(PIL.Image.open(sys.argv[2]).convert("RGB"))
print(onnxruntime.InferenceSession(sys.argv[1]).run(["probabilities"], {"images": image[None]})[0].argmax())
"""


def images(*folders: Path) -> list[Path]:
    return sorted(path for folder in folders for path in folder.rglob("*") if path.suffix in (".jpg", ".png"))


def command(name: str, until: str | None = None, /, **flags: Any) -> Usage:
    return process([sys.executable, "-m", f"da_keras.{name}", *(f"--{k}={v}" for k, v in flags.items())], until)


def _life(source: Path, target: Path, work: Path, settings: dict[str, Any]) -> Iterator[tuple[str, Usage]]:
    run, cache, one = work / _RUN, work / "cache", images(target)[0]
    onnx, model = run / "export/model.onnx", {"model": run, "cache_dir": cache}
    train = {"source": source, "target": target, "run_dir": run, "cache_dir": cache, **settings}
    yield "`train`, with an empty feature cache", command("train", **train)
    asked = [row["path"] for row in itertools.islice(files.read_csv(run / "to_label.csv"), _LABELS)]
    files.write_csv(work / "labels.csv", ("path", "label"), [(path, Path(path).parent.name) for path in asked])
    yield f"`train` again with {_LABELS} `--labels`", command("train", labels=work / "labels.csv", **train)
    yield "`label`, until it serves", command("label", "http://", run_dir=run)
    yield "`predict` on one image", command("predict", images=one, output=work / "one.csv", **model)
    yield "The same from `model.onnx`", command("predict", model=onnx, images=one, output=work / "one.csv")
    yield "The same by a bare onnxruntime script", process([sys.executable, "-c", _BARE, onnx, one])
    yield "`predict` on the target", command("predict", images=target, output=work / "all.csv", **model)
    yield "`evaluate` on the target", command("evaluate", images=target, **model)
    yield "`monitor` on the target", command("monitor", images=target, output=work / "drift.json", **model)
    arguments = {"source": source, "target": target, "cache_dir": cache, **settings}
    yield "The estimator's `fit`, with cached features", call(sys.executable, "ours", "estimator", **arguments)


def _gigabytes(folder: Path) -> float:
    """A file with several names counts once."""
    sizes = {status.st_ino: status.st_size for status in map(Path.lstat, folder.rglob("*"))}
    return sum(sizes.values()) / 1e9


def table(pairs: list[tuple[Path, Path]], work: Path, **settings: Any) -> None:
    """Prints it, with two columns for each pair of a source and a target."""
    folders = [work / f"life{i}" for i in range(len(pairs))]
    titles = (f"{len(images(*pair)):,} images, seconds | Peak memory, GB" for pair in pairs)
    print(f"| Command | {' | '.join(titles)} |\n| --- |{' ---: | ---: |' * len(pairs)}")
    lives = (_life(*pair, folder, settings) for pair, folder in zip(pairs, folders, strict=True))
    for steps in zip(*lives, strict=True):
        cells = (f"{usage.seconds:.1f} | {usage.gigabytes:.2f}" for _, usage in steps)
        print(f"| {steps[0][0]} | {' | '.join(cells)} |", flush=True)
    print(f"\nThe run's directory then holds {' and '.join(f'{_gigabytes(f / _RUN):.2f}' for f in folders)} GB.")


def crops(office: Path, work: Path) -> list[tuple[Path, Path]]:
    """Two pairs from Office-31: one with a small crop of every image, and one with ten different ones."""
    for domain, role in {"amazon": "source", "dslr": "target", "webcam": "target"}.items():
        for path in images(office / domain):
            with Image.open(path) as image:
                image.draft("RGB", (2 * _SIDE,) * 2)
                small = image.convert("RGB").resize((_SIDE + _COPIES,) * 2)
            for copies in (1, _COPIES):
                (place := work / str(copies) / role / path.parent.name).mkdir(parents=True, exist_ok=True)
                for i in range(copies):
                    small.crop((i, i, i + _SIDE, i + _SIDE)).save(place / f"{domain}_{path.stem}_{i}.jpg")
    return [(work / str(copies) / "source", work / str(copies) / "target") for copies in (1, _COPIES)]
